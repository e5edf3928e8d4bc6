package doctor

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/nbd"
)

// ampleMemlock covers a few members at the default queue depth. A session that
// needs more than the limit says how much.
const ampleMemlock = 256 << 20

// host is what was seen of this machine.
type host struct {
	driver   error
	cgo      bool
	rdmaCore error
	devices  []ibverbs.Device
	memlock  uint64 // unix.RLIM_INFINITY if nothing limits it
}

// needs is what the pools cannot do without.
type needs struct{ device, rdma bool }

func probeHost() host {
	h := host{driver: device.CheckDriver(), cgo: ibverbs.Supported, rdmaCore: ibverbs.Load(), memlock: memlockLimit()}
	h.devices, _ = ibverbs.Devices()
	return h
}

func memlockLimit() uint64 {
	if device.Capable(unix.CAP_IPC_LOCK) {
		return unix.RLIM_INFINITY
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return unix.RLIM_INFINITY
	}
	return limit.Cur
}

func (h host) judge(n needs) []Finding {
	findings := []Finding{h.judgeDriver(n), h.judgeLibraries(n)}
	findings = append(findings, h.judgeDevices(n)...)
	return append(findings, h.judgeMemlock(n))
}

func (h host) judgeDriver(n needs) Finding {
	const subject = "nbd module"
	switch {
	case errors.Is(h.driver, nbd.ErrNoDriver):
		return lack(n.device, subject, "not loaded, so --device cannot work", "run `modprobe nbd` as root, and list nbd in /etc/modules-load.d")
	case h.driver != nil:
		return lack(n.device, subject, "loaded, but this user may not attach devices", "run `rmr-nbd serve --device` as root")
	}
	return fine(subject, "loaded")
}

func (h host) judgeLibraries(n needs) Finding {
	const subject = "rdma-core"
	switch {
	case !h.cgo:
		return lack(n.rdma, subject, "this program was built without RDMA", "build it with CGO_ENABLED=1 and a C compiler, or use tcp://")
	case h.rdmaCore != nil:
		cause, _, _ := strings.Cut(h.rdmaCore.Error(), "; ")
		return lack(n.rdma, subject, cause, "install librdmacm1 and ibverbs-providers (Debian) or librdmacm and libibverbs (Fedora), or use tcp://")
	}
	return fine(subject, "loaded")
}

func (h host) judgeDevices(n needs) []Finding {
	if len(h.devices) == 0 {
		return []Finding{lack(n.rdma, "RDMA devices", "none",
			"load the NIC's driver, add Soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`, or use tcp://")}
	}
	var findings []Finding
	usable := false
	for _, d := range h.devices {
		for _, p := range d.Ports {
			subject := fmt.Sprintf("RDMA device %s port %d", d.Name, p.Number)
			switch {
			case p.State != "ACTIVE" && p.LinkLayer == "InfiniBand":
				findings = append(findings, lack(false, subject, p.State, "check the cable, and that the fabric has a subnet manager"))
			case p.State != "ACTIVE":
				findings = append(findings, lack(false, subject, p.State, "check the cable, and bring its interface up with `ip link set`"))
			case len(d.Interfaces) == 0:
				findings = append(findings, lack(false, subject, "active, but without a network interface", "load ib_ipoib, and give the interface an IP address"))
			default:
				usable = true
				findings = append(findings, fine(subject, fmt.Sprintf("active, %s, on %s", p.LinkLayer, strings.Join(d.Interfaces, ", "))))
			}
		}
	}
	if !usable {
		findings = append(findings, lack(n.rdma, "RDMA devices", "no port can be used", "mend one of the ports, or use tcp://"))
	}
	return findings
}

// judgeMemlock only warns, since what is needed depends on the pools; a limit
// that is too low for them fails the members' check.
func (h host) judgeMemlock(n needs) Finding {
	const subject = "memlock limit"
	switch {
	case h.memlock == unix.RLIM_INFINITY:
		return fine(subject, "unlimited")
	case h.memlock >= ampleMemlock:
		return fine(subject, size.Format(int64(h.memlock)))
	}
	return lack(n.rdma && h.memlock <= 8<<20, subject, size.Format(int64(h.memlock))+", which is little for RDMA",
		"set LimitMEMLOCK=infinity in the systemd unit, or raise `ulimit -l`")
}
