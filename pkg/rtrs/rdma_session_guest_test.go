//go:build guest

package rtrs

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/rdma"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// patient keeps a starved guest from losing a path in tests that cut none.
var patient = Config{PathTimeout: 30 * time.Second}

func TestGuestRDMAConformance(t *testing.T) {
	conformance(t, func(t *testing.T) fixture {
		return fixture{
			listen: []Addr{{Scheme: SchemeRDMA}},
			paths: func(listening []Addr) []Addr {
				paths, err := ParsePaths(fmt.Sprintf(rdmaPath0+","+rdmaPath1, listening[0].Port))
				must(t, err)
				return paths
			},
			cut: func(path int) func() { return impair(t, "cut", strconv.Itoa(path)) },
		}
	})
}

func TestGuestRDMAWithTCPAsStandby(t *testing.T) {
	const tcp, rdma = 0, 1
	r := newFabricRig(t, Config{SessionTimeout: time.Minute}, "tcp://10.1.0.1:%[1]d,"+rdmaPath0, SessionConfig{Policy: RoundRobin})
	stop := r.load(t)
	idle := func() {
		t.Helper()
		before := r.Stats()[tcp].Requests
		r.carries(t, rdma)
		if s := r.Stats()[tcp]; !s.Up || !s.Standby || s.Requests != before {
			t.Errorf("TCP does not stand by: %+v", s)
		}
	}
	idle()
	heal := impair(t, "cut", "0")
	r.carries(t, tcp)
	heal()
	eventually(t, "RDMA is back", func() bool { r.Retry(); return r.Stats()[rdma].Up })
	idle()
	stop()
}

func TestGuestRDMABareHostWithAKey(t *testing.T) {
	cfg := patient
	cfg.Keys = testKeys(t)
	r := newFabricRig(t, cfg, "10.0.0.2@10.0.0.1:%d", SessionConfig{})
	r.ResetStats()
	const requests, size = 16, 64 << 10
	for range requests {
		must(t, r.echo(make([]byte, size)))
	}
	s := r.Stats()[0]
	if s.Transport != SchemeRDMA || s.Device != "rxe_c0" || s.DevicePort != 1 || !strings.Contains(s.Reason, "RDMA, because") {
		t.Errorf("got %+v", s)
	}
	for _, counter := range []string{"sent_pkts", "rcvd_pkts"} {
		if got := s.DeviceCounters[counter]; got < requests*size/4096 {
			t.Errorf("%s is %d, too few to have carried the data", counter, got)
		}
	}

	port := r.server.Addrs()[0].Port
	for path, want := range map[string]Scheme{"10.1.0.1:%d": SchemeRDMA, "127.0.0.1:%d": SchemeTCP} {
		if s := fabricDial(t, r.client, path, port, SessionConfig{}).Stats()[0]; !s.Up || s.Transport != want {
			t.Errorf("%s: got %+v", path, s)
		}
	}
	cfg.Keys = testKeys(t)
	if err := fabricDial(t, newTestEndpoint(t, cfg), rdmaPath0, port, SessionConfig{}).Err(); !errors.Is(err, ErrAuth) {
		t.Errorf("with another key: %v", err)
	}
}

func TestGuestRDMAOverIPv6(t *testing.T) {
	for dev, addr := range map[string]string{"s1": "fd00::1/64", "c1": "fd00::2/64"} {
		guestRun(t, "ip", "addr", "add", addr, "dev", dev, "nodad")
		t.Cleanup(func() { guestRun(t, "ip", "addr", "del", addr, "dev", dev) })
	}
	r := newFabricRig(t, patient, "rdma://[fd00::1]:%d", SessionConfig{})
	eventually(t, "the new address has its GID", func() bool { return r.Err() == nil })
	must(t, r.echo(make([]byte, 8192)))
}

func TestGuestRDMAWithDifferentMTUs(t *testing.T) {
	for _, small := range []string{"s1", "c1"} {
		t.Run(small, func(t *testing.T) {
			guestRun(t, "ip", "link", "set", small, "mtu", "1500")
			defer guestRun(t, "ip", "link", "set", small, "mtu", "4200")
			r := newFabricRig(t, patient, rdmaPath1, SessionConfig{QueueDepth: 1, ControlDepth: 1, MaxData: 1 << 20})
			must(t, r.echo(make([]byte, 1<<20)))
		})
	}
	t.Run("switch", func(t *testing.T) {
		impair(t, "narrow", "1")
		r := newFabricRig(t, patient, rdmaPath1, SessionConfig{})
		wantText(t, r.Err(), "4096 bytes", "MTU")
	})
}

// confined runs TestRDMAConfinedEnd as nobody with a low memlock limit, and returns the line that it prints.
func confined(t *testing.T, limit int, role string) string {
	child := exec.Command("prlimit", fmt.Sprint("--memlock=", limit), os.Args[0], "-test.run=^TestRDMAConfinedEnd$")
	child.Env, child.Dir = append(os.Environ(), "RTRS_CONFINED="+role), "/"
	child.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	child.Stderr = os.Stderr
	in, err := child.StdinPipe()
	must(t, err)
	out, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	t.Cleanup(func() {
		in.Close()
		must(t, child.Wait())
	})
	line, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	return strings.TrimSpace(line)
}

// TestRDMAConfinedEnd is the body of the process that confined starts.
func TestRDMAConfinedEnd(t *testing.T) {
	switch role := os.Getenv("RTRS_CONFINED"); role {
	case "":
		t.Skip("only for a child process")
	case "serve":
		s, err := newTestEndpoint(t, patient).Serve(ServerConfig{Listen: []Addr{{}}, Handler: func(in *Incoming, b *sched.Batch) { in.Reply(nil, 0, b) }})
		must(t, err)
		fmt.Println(s.Addrs()[0].Port)
		_, _ = io.Copy(io.Discard, os.Stdin)
	default:
		port, err := strconv.Atoi(role)
		must(t, err)
		r := &fabricRig{client: newTestEndpoint(t, patient)}
		r.Session = fabricDial(t, r.client, "10.0.0.2@10.0.0.1:%d", port, SessionConfig{})
		data := r.client.Alloc(4096)
		for i := 0; i < 20 && err == nil; i++ {
			err = r.echo(data)
		}
		fmt.Println(r.Stats()[0].Transport, err)
	}
}

func TestGuestRDMAMemlock(t *testing.T) {
	// needed checks a refusal, and returns the bytes that it asks for.
	needed := func(t *testing.T, text string) int {
		m := regexp.MustCompile(`needs at least (\d+) bytes.*LimitMEMLOCK=infinity`).FindStringSubmatch(text)
		if m == nil || !strings.Contains(text, transport.ErrMemlock.Error()) {
			t.Fatalf("got %q", text)
		}
		t.Log(text)
		n, _ := strconv.Atoi(m[1])
		return n
	}
	t.Run("client", func(t *testing.T) {
		port := strconv.Itoa(newFabricRig(t, patient, rdmaPath0, SessionConfig{}).server.Addrs()[0].Port)
		need := needed(t, confined(t, 64<<10, port))
		// That leaves nothing for the arena, so payloads are copied.
		if got := confined(t, need, port); got != "rdma <nil>" {
			t.Errorf("with the %d bytes that it asked for: %s", need, got)
		}
	})
	t.Run("server", func(t *testing.T) {
		dial := func(limit int) *Session {
			port, err := strconv.Atoi(confined(t, limit, "serve"))
			must(t, err)
			return fabricDial(t, newTestEndpoint(t, patient), "10.0.0.2@10.0.0.1:%d", port, SessionConfig{MaxReconnects: 1})
		}
		needed(t, fmt.Sprint(dial(1).Err())) // too little even for a handshake
		need := needed(t, fmt.Sprint(dial(64<<10).Err()))
		if s := dial(need).Stats()[0]; !s.Up || s.Transport != SchemeRDMA {
			t.Errorf("with the %d bytes that it asked for: %+v", need, s)
		}
	})
}

// holdings is what a connection could leak, as the kernel and the runtime count it.
type holdings struct {
	Goroutines, Descriptors int
	PD, CQ, QP, MR          int
	ID                      int `json:"cm_id"`
	PinnedKiB, MappedKiB    int
	Registered              int64
}

func countHoldings(t *testing.T) holdings {
	var devices []holdings
	must(t, json.Unmarshal([]byte(guestRun(t, "rdma", "-j", "resource", "show")), &devices))
	fds, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	h := holdings{Goroutines: runtime.NumGoroutine(), Descriptors: len(fds), Registered: ibverbs.Registered(), PinnedKiB: statusKiB(t, "VmPin")}
	for _, d := range devices {
		h.PD, h.CQ, h.QP, h.MR, h.ID = h.PD+d.PD, h.CQ+d.CQ, h.QP+d.QP, h.MR+d.MR, h.ID+d.ID
	}
	maps, err := os.ReadFile("/proc/self/smaps")
	must(t, err)
	size := 0
	for line := range strings.Lines(string(maps)) {
		if strings.HasPrefix(line, "Size:") {
			size, _ = strconv.Atoi(strings.Fields(line)[1])
		} else if strings.HasPrefix(line, "VmFlags:") && strings.Contains(line, " dc") { // as mapRDMA marks them
			h.MappedKiB += size
		}
	}
	return h
}

func statusKiB(t *testing.T, field string) int {
	status, err := os.ReadFile("/proc/self/status")
	must(t, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	n, err := strconv.Atoi(strings.Fields(rest)[0])
	must(t, err)
	return n
}

func TestGuestRDMAReconnectsLeakNothing(t *testing.T) {
	reconnects := 40
	if os.Getenv("RMR_SOAK") == "1" {
		reconnects = 1000
	}
	r := newFabricRig(t, patient, rdmaPath0, SessionConfig{QueueDepth: 4, ControlDepth: 1})
	path, data := r.Paths()[0], r.client.Alloc(8192)
	defer r.client.Free(data)
	must(t, r.echo(data))
	connected := countHoldings(t)
	must(t, r.DisconnectPath(path))
	idle := settledHoldings(t, func(h holdings) bool { return h.QP == connected.QP-2 && h.MappedKiB == 0 && h.ID == connected.ID-2 })
	if connected.MR <= idle.MR || connected.PinnedKiB == 0 || connected.Descriptors <= idle.Descriptors || idle.PinnedKiB != 0 {
		t.Fatalf("connected %+v, idle %+v", connected, idle)
	}
	for i := range reconnects {
		must(t, r.ReconnectPath(path))
		eventually(t, "the session is up", func() bool { return r.Err() == nil })
		must(t, r.echo(data))
		if i%2 == 1 { // let the server hang up first
			downs := r.downs.Load()
			for _, s := range r.server.Stats() {
				_ = r.server.Disconnect(s.Name) // an older one may be going already
			}
			eventually(t, "the client notices", func() bool { return r.downs.Load() > downs })
		}
		must(t, r.DisconnectPath(path))
	}
	settledHoldings(t, func(h holdings) bool {
		// Those of idle may have been counted just before they went.
		h.Goroutines, h.Descriptors = max(h.Goroutines, idle.Goroutines), max(h.Descriptors, idle.Descriptors)
		return h == idle
	})
	t.Logf("after %d reconnects: %+v", reconnects, idle)
}

func settledHoldings(t *testing.T, settled func(holdings) bool) holdings {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; {
		h := countHoldings(t)
		if settled(h) {
			return h
		}
		if time.Now().After(deadline) {
			t.Fatalf("the process still holds %+v", h)
		}
	}
}

// docs/rdma.md has these sizes.
func TestGuestRDMARegisteredMemory(t *testing.T) {
	for _, c := range []struct {
		depth          int
		client, server float64 // MiB
	}{{32, 5.3, 5.9}, {128, 5.3, 19.0}, {512, 5.4, 71.6}} {
		want := 0.0
		for side, mib := range []float64{c.client, c.server} {
			got := float64(rdma.Registered(transport.Geometry{Server: side == 1, Slots: c.depth + 8, MaxData: 136 << 10})) / (1 << 20)
			if want += got; fmt.Sprintf("%.1f", got) != fmt.Sprintf("%.1f", mib) {
				t.Errorf("depth %d: %.1f MiB, not %.1f", c.depth, got, mib)
			}
		}
		t.Run(strconv.Itoa(c.depth), func(t *testing.T) {
			must(t, newFabricRig(t, patient, rdmaPath0, SessionConfig{QueueDepth: c.depth}).Err())
			if got := float64(statusKiB(t, "VmPin")) / (1 << 10); got != want {
				t.Errorf("the kernel has pinned %v MiB, not %v", got, want)
			}
		})
	}
}
