package ibverbs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/Mellanox/rdmamap"
)

var errNoDevice = errors.New("this host has no RDMA device; load the NIC's driver, " +
	"add Soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`, or use tcp://")

// Device is an RDMA device.
type Device struct {
	Name       string
	Interfaces []string // the network interfaces whose addresses reach it
	Ports      []Port
}

// Port is a port of a [Device].
type Port struct {
	Number    int    // from 1
	State     string // such as ACTIVE or DOWN
	LinkLayer string // InfiniBand or Ethernet
}

// Devices lists the RDMA devices by name. If there is none, the error says what
// to do. It needs neither cgo nor rdma-core.
func Devices() ([]Device, error) {
	names := rdmamap.GetRdmaDeviceList()
	if len(names) == 0 {
		return nil, errNoDevice
	}
	slices.Sort(names)
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	owned := map[string][]string{}
	for _, i := range interfaces {
		name := deviceOf(i.Name)
		owned[name] = append(owned[name], i.Name)
	}
	devices := make([]Device, len(names))
	for i, name := range names {
		devices[i] = Device{Name: name, Interfaces: owned[name], Ports: portsOf(name)}
	}
	return devices, nil
}

func portsOf(device string) []Port {
	var ports []Port
	for _, name := range rdmamap.GetPorts(device) {
		number, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		_, state, _ := strings.Cut(readPort(device, name, "state"), ": ")
		ports = append(ports, Port{Number: number, State: state, LinkLayer: readPort(device, name, "link_layer")})
	}
	slices.SortFunc(ports, func(a, b Port) int { return a.Number - b.Number })
	return ports
}

// readPort returns a port's attribute from sysfs, or "".
func readPort(device, port string, path ...string) string {
	text, _ := os.ReadFile(filepath.Join(rdmamap.RdmaClassDir, device, rdmamap.RdmaPortsdir, port, filepath.Join(path...)))
	return strings.TrimSpace(string(text))
}

// DeviceFor names the RDMA device behind an address of this host, or says why
// there is none. For an unspecified address it names the first device.
func DeviceFor(local netip.Addr) (string, error) {
	names := rdmamap.GetRdmaDeviceList()
	if len(names) == 0 {
		return "", errNoDevice
	}
	if !local.IsValid() || local.IsUnspecified() {
		return slices.Min(names), nil
	}
	if local.IsLoopback() {
		return "", errLoopback(local)
	}
	name, err := interfaceWith(local)
	if err != nil {
		return "", err
	}
	if device := deviceOf(name); device != "" {
		return device, nil
	}
	return "", fmt.Errorf("interface %s (%s) has no RDMA device; use an address on one that `rdma link` lists, or tcp://", name, local)
}

// portDown returns an error if the device has ports and none of them is active.
func portDown(device string) error {
	ports := portsOf(device)
	if len(ports) == 0 {
		return nil
	}
	if slices.ContainsFunc(ports, func(p Port) bool { return p.State == "ACTIVE" }) {
		return nil
	}
	return errPortDown(device, ports[0].Number)
}

func errPortDown(device string, port int) error {
	return fmt.Errorf("port %d of RDMA device %s is down; check its cable, its switch and `rdma link`", port, device)
}

func errLoopback(ip netip.Addr) error {
	return fmt.Errorf("RDMA does not run on the loopback address %s; use the address of an RDMA interface, or tcp://", ip)
}

func interfaceWith(local netip.Addr) (string, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return "", fmt.Errorf("list network interfaces: %w", err)
	}
	for _, i := range interfaces {
		if zone := local.Zone(); zone != "" && zone != i.Name && zone != strconv.Itoa(i.Index) {
			continue
		}
		addrs, _ := i.Addrs() // it may have gone since
		for _, a := range addrs {
			if n, ok := a.(*net.IPNet); ok && n.IP.Equal(local.AsSlice()) {
				return i.Name, nil
			}
		}
	}
	return "", fmt.Errorf("%s is not an address of this host", local)
}

func deviceOf(netdev string) string {
	// A port's first GID names its own interface. rdmamap reads whole tables, of
	// up to 1,024 files, which only a VLAN or the like needs.
	for _, device := range rdmamap.GetRdmaDeviceList() {
		for _, port := range rdmamap.GetPorts(device) {
			if readPort(device, port, rdmamap.RdmaGidAttrDir, rdmamap.RdmaGidAttrNdevDir, "0") == netdev {
				return device
			}
		}
	}
	if device, _ := rdmamap.GetRdmaDeviceForNetdevice(netdev); device != "" {
		return device
	}
	// rdmamap matches IPoIB by the node's GUID, which misses a card's second port.
	dir := filepath.Join("/sys/class/net", netdev)
	const arphrdInfiniband = "32\n"
	if kind, _ := os.ReadFile(filepath.Join(dir, "type")); string(kind) == arphrdInfiniband {
		if entries, _ := os.ReadDir(filepath.Join(dir, "device", rdmamap.RdmaClassName)); len(entries) > 0 {
			return entries[0].Name()
		}
	}
	return ""
}

// Counters reads a port's counters by the kernel's names. It returns nil if
// there are none.
func Counters(device string, port int) map[string]uint64 {
	// Either set may be missing: Soft-RoCE has only the second.
	standard, _ := rdmamap.GetRdmaSysfsStats(device, port)
	driver, _ := rdmamap.GetRdmaSysfsHwStats(device, port)
	if len(standard)+len(driver) == 0 {
		return nil
	}
	counters := map[string]uint64{}
	for _, c := range slices.Concat(standard, driver) {
		if c.Name != "lifespan" { // a setting, not a count
			counters[c.Name] = c.Value
		}
	}
	return counters
}

// Route names the RDMA device that traffic to dst would leave by, from src if
// that is valid, or says why there is none. It sends nothing.
func Route(src, dst netip.Addr) (string, error) {
	if len(rdmamap.GetRdmaDeviceList()) == 0 {
		return "", errNoDevice
	}
	if dst.IsLoopback() {
		return "", errLoopback(dst)
	}
	if !src.IsValid() || src.IsUnspecified() {
		// Connecting a UDP socket has the kernel choose a source address.
		const rocePort = 4791
		socket, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(dst, rocePort)))
		if err != nil {
			return "", fmt.Errorf("no route to %s: %w", dst, errors.Unwrap(err))
		}
		defer socket.Close()
		src = socket.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	}
	return DeviceFor(src)
}
