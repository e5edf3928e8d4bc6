//go:build guest

package ibverbs_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
)

// The tests of removal take the fabric's second path away, and put it back.
var (
	serverIP1 = netip.MustParseAddr("10.1.0.1")
	clientIP1 = netip.MustParseAddr("10.1.0.2")
)

const patience = 20 * time.Second

// run fails the test if a command fails, or hangs in the kernel where no signal ends it.
func run(t *testing.T, command string) string {
	t.Helper()
	words := strings.Fields(command)
	var out []byte
	err := within(t, command, func() (err error) {
		out, err = exec.Command(words[0], words[1:]...).CombinedOutput()
		return err
	})
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return string(out)
}

func within(t *testing.T, what string, f func() error) error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- f() }()
	select {
	case err := <-result:
		return err
	case <-time.After(patience):
		t.Fatalf("%s takes more than %v", what, patience)
		return nil
	}
}

// closeWhenEnded does what a connection's owner does, and passes on why it ended.
func closeWhenEnded(c *ibverbs.Conn) (ended func() error) {
	result := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			err = c.Wait()
		}
		check(c.Close())
		result <- err
	}()
	return func() error { return <-result }
}

// serve accepts on l, whatever happens to its device, and passes the connections on.
func serve(t *testing.T, l *ibverbs.Listener) <-chan *ibverbs.Conn {
	t.Cleanup(l.Close)
	accepted := make(chan *ibverbs.Conn, 16)
	go func() {
		for {
			c, err := l.Next()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(50 * time.Millisecond)
				continue
			}
			check(open(t, c, nil).Accept())
			accepted <- c
		}
	}()
	return accepted
}

// redial connects as soon as that works.
func redial(t *testing.T, src netip.Addr, dst netip.AddrPort, g *ibverbs.Group) *ibverbs.Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for {
		c, err := ibverbs.Resolve(ctx, src, dst)
		if err == nil {
			err = open(t, c, g).Connect(ctx)
			if err == nil {
				return c
			}
			check(c.Close())
		}
		if ctx.Err() != nil {
			t.Fatalf("cannot connect: %v", err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// transfer checks that a write from shared memory arrives.
func transfer(t *testing.T, from, to *ibverbs.Conn, source []byte) {
	t.Helper()
	target := page(t)
	_, remote, err := to.Expose(target)
	check(err)
	check(do(to, ibverbs.Work{Op: ibverbs.OpSend})) // a window is bound by now
	source[len(source)-1]++
	part := ibverbs.Buffer{Mem: source, Key: must(from.RegisterShared(source))}
	check(do(from, ibverbs.Work{Op: ibverbs.OpWrite, To: remote, Parts: [2]ibverbs.Buffer{part}}))
	if string(target) != string(source) {
		t.Error("the data differs")
	}
}

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

// A dummy interface can lose its carrier, as a NIC does with its cable.
func TestGuestPortDownEndsItsConnections(t *testing.T) {
	ip := netip.MustParseAddr("10.2.0.1")
	run(t, "ip link add cable up arp on mtu 4200 type dummy")
	t.Cleanup(func() { run(t, "ip link delete cable") })
	run(t, "ip addr add 10.2.0.1/24 dev cable")
	run(t, "rdma link add rxe_cable type rxe netdev cable")
	t.Cleanup(func() { run(t, "rdma link delete rxe_cable") })
	source := page(t)
	l, _ := listen(t)
	addr := netip.AddrPortFrom(ip, uint16(l.Port()))
	accepted := serve(t, l)
	bystander, itsServer := pair(t, nil)
	client := redial(t, ip, addr, nil)
	server := <-accepted

	run(t, "ip link set cable carrier off")
	for _, c := range []*ibverbs.Conn{client, server} {
		wantText(t, within(t, "the connection's end", c.Wait), "port 1 of RDMA device rxe_cable is down")
	}
	check(client.Close())
	check(server.Close())
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := ibverbs.Resolve(ctx, ip, netip.MustParseAddrPort("10.2.0.77:1234"))
	wantText(t, err, "port 1 of RDMA device rxe_cable is down")
	transfer(t, bystander, itsServer, source)

	// The events of a second outage lie unread until the next connection comes.
	for _, state := range []string{"on", "off", "on"} {
		run(t, "ip link set cable carrier "+state)
		run(t, "ip link show cable") // makes the kernel announce the change now
	}
	client = redial(t, ip, addr, nil)
	transfer(t, client, <-accepted, source)
}

func TestGuestRemovedDeviceComesBack(t *testing.T) {
	for _, c := range []struct {
		name, netdev string
		listenOn     netip.Addr
		idle         bool
	}{
		{name: "client", netdev: "c1", listenOn: serverIP1},
		{name: "server", netdev: "s1", listenOn: serverIP1},
		{name: "idle server on every address", netdev: "s1", listenOn: netip.IPv6Unspecified(), idle: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			var group ibverbs.Group
			source := page(t)
			registered := ibverbs.Registered()
			l := must(ibverbs.Listen(netip.AddrPortFrom(c.listenOn, 0)))
			accepted := serve(t, l)
			addr := netip.AddrPortFrom(serverIP1, uint16(l.Port()))
			client := redial(t, clientIP1, addr, &group)
			server := <-accepted
			transfer(t, client, server, source)
			if c.idle {
				check(client.Close())
				check(server.Close())
			}
			ended := map[string]func() error{"c1": closeWhenEnded(client), "s1": closeWhenEnded(server)}

			// This returns only when the process has closed the device.
			run(t, "rdma link delete rxe_"+c.netdev)
			err := within(t, "the connection's end", ended[c.netdev])
			if !c.idle {
				wantText(t, err, "removed")
			}
			delete(ended, c.netdev)
			client.Interrupt()
			server.Interrupt()
			for _, other := range ended {
				_ = other()
			}
			if left := ibverbs.Registered() - registered; left != 0 {
				t.Errorf("%d bytes are still registered", left)
			}

			run(t, "rdma link add rxe_"+c.netdev+" type rxe netdev "+c.netdev)
			client = redial(t, clientIP1, addr, &group)
			transfer(t, client, <-accepted, source)
		})
	}
}

// Soft-RoCE cannot be made to fail, so these events are planted.
func TestGuestEventsEndWhatTheyConcern(t *testing.T) {
	for _, c := range []struct {
		name       string
		kind, port int
		text       string // if the connection ends
		neighbour  bool   // the other one on its device ends too
	}{
		{name: "queue pair", kind: ibverbs.EventQPFatal, text: "queue pair on RDMA device rxe_c0"},
		{name: "completion queue", kind: ibverbs.EventCQError, text: "completion queue on RDMA device rxe_c0"},
		{name: "device", kind: ibverbs.EventDeviceFatal, text: "rxe_c0 has failed", neighbour: true},
		{name: "another port", kind: ibverbs.EventPortError, port: 2},
		{name: "good news", kind: ibverbs.EventPortActive, port: 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			client, server := pair(t, nil)
			neighbour, _ := pair(t, nil)
			client.Raise(c.kind, c.port)
			if c.text != "" {
				wantText(t, client.Wait(), c.text)
			} else if err := client.Ended(); err != nil {
				t.Errorf("the connection: %v", err)
			}
			if err := neighbour.Ended(); (err != nil) != c.neighbour {
				t.Errorf("its neighbour: %v", err)
			}
			if err := server.Ended(); err != nil {
				t.Errorf("a connection on another device: %v", err)
			}
		})
	}
}

// onFarThread calls f on a new thread. Unless they are limited, glibc gives that
// thread a heap of its own, which then lies gigabytes from the earlier ones.
func onFarThread(t *testing.T, f func()) {
	gap := must(unix.Mmap(-1, 0, 3<<30, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE))
	t.Cleanup(func() { check(unix.Munmap(gap)) })
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		f()
		close(done)
		<-t.Context().Done() // so that the next call gets another thread
	}()
	<-done
}

func TestGuestADeviceThatComesAndGoesSparesTheOthers(t *testing.T) {
	var devices []uintptr
	for range 3 {
		run(t, "rdma link delete rxe_c1")
		run(t, "rdma link add rxe_c1 type rxe netdev c1")
		onFarThread(t, func() {
			for _, src := range []netip.Addr{clientIP1, clientIP} {
				c, err := ibverbs.Resolve(t.Context(), src, netip.AddrPortFrom(src.Prev(), 1234))
				if err != nil {
					t.Errorf("from %v: %v", src, err)
					return
				}
				devices = append(devices, c.DeviceAddress())
				check(c.Close())
			}
		})
	}
	// Whether librdmacm then loses a device depends on where the heaps happen to lie.
	if span := slices.Max(devices) - slices.Min(devices); span >= 1<<31 {
		t.Errorf("the devices lie %d GiB apart, which librdmacm 44 cannot sort", span>>30)
	}
}
