//go:build integration

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// restartInPlace returns the number of connections that the gateway's successor has resumed.
func restartInPlace(p *rig.Pool) int {
	p.Host.T.Helper()
	seen := len(p.Gateway.Log())
	p.Gateway.Signal(syscall.SIGUSR2)
	line := p.Gateway.AwaitAfter(seen, `"connections":(\d+).*resumed NBD connections`)
	n, err := strconv.Atoi(line[1])
	p.Host.Must(err)
	return n
}

// Neither libnbd, under fio, nor the load's own clients can reconnect.
func TestRestartsUnderLoad(t *testing.T) {
	h := parallel(t)
	p, im := serveThree(h, 16*mib, "--io-timeout", "1m")
	l := startLoad(im, 8*mib)
	for underFio := 0; underFio < 4; {
		fio := h.Start(fioVerify(p, "--offset=8m", "--size=8m", "--loops=4", "--rate=16m", "--status-interval=100ms")...)
		fio.Await("write: IOPS")
		for fio.Running() {
			if restartInPlace(p) > loadClients {
				underFio++
			}
			l.advance()
		}
		fio.Expect(0, "read: IOPS")
	}
	t.Logf("longest request: %v", l.stop())
	p.AwaitState("healthy")
	copy(im.data[8*mib:], readAll(p)[8*mib:])
	im.checkCopies()
}

func TestRestartRunsTheProgramOnDisk(t *testing.T) {
	h := parallel(t)
	old, today := releases(t)
	bin := h.Path("bin")
	h.Must(os.Mkdir(bin, 0o755))
	install := func(program string) { h.Run("ln", "-sf", program, filepath.Join(bin, "rmr-nbd")) }
	install(filepath.Join(today, "rmr-nbd"))
	p := h.Create("vol", 8*mib, h.Stords(1)).From(h.With(bin)).Serve()
	c := p.Connect()
	h.Must(c.Write([]byte("kept"), 0))
	refused := func(why string) {
		seen := len(p.Gateway.Log())
		p.Gateway.Signal(syscall.SIGUSR2)
		p.Gateway.AwaitAfter(seen, why+".*not restarting")
		h.Must(c.Flush())
	}

	install(filepath.Join(old, "rmr-nbd"))
	refused("unknown flag")
	h.Run("cp", filepath.Join(today, "rmr-nbd"), "upgraded")
	install(h.Path("upgraded"))
	h.Must(os.WriteFile(h.Path("nbd.toml"), []byte("mistake = 1\n"), 0o600))
	refused("unknown key")

	h.Must(os.Remove(h.Path("nbd.toml")))
	restartInPlace(p)
	h.Expect(0, "/upgraded", "readlink", fmt.Sprintf("/proc/%d/exe", p.Gateway.PID()))
	got := make([]byte, 4)
	h.Must(c.Read(got, 0))
	h.Must(difference("after the restart", got, []byte("kept")))

	p.Gateway.Stop()
	if _, err := os.Stat(p.Socket()); err == nil || c.Flush() == nil {
		t.Error("a socket outlives a stop")
	}
}

// following is a gateway that serves the pools a and b of its config file.
type following struct {
	host    *rig.Rig
	a, b    *rig.Pool
	gateway *rig.Process
}

func follow(t *testing.T) *following {
	h := parallel(t)
	members := h.Stords(1)
	f := &following{host: h, a: h.Create("a", mib, members), b: h.Create("b", mib, members)}
	f.configure("")
	f.gateway = h.Start("rmr-nbd", "serve")
	f.a.Gateway = f.gateway
	f.b.Gateway = f.gateway
	f.a.AwaitState("healthy")
	f.b.AwaitState("healthy")
	return f
}

// configure adds lines to the table of b.
func (f *following) configure(lines string) {
	text := fmt.Sprintf("member = [%q]\n[pool.a]\n[pool.b]\n%s\n", f.a.Members[0].Addr(), lines)
	f.host.Must(os.WriteFile(f.host.Path("nbd.toml"), []byte(text), 0o600))
}

// restart returns once the log has the pattern.
func (f *following) restart(pattern string) {
	f.host.T.Helper()
	seen := len(f.gateway.Log())
	f.gateway.Signal(syscall.SIGUSR2)
	f.gateway.AwaitAfter(seen, pattern)
}

func TestOnePoolsBadSettingPreventsARestart(t *testing.T) {
	f := follow(t)
	h := f.host
	c := f.a.Connect()
	squatter, err := net.Listen("unix", h.Path("taken.sock"))
	h.Must(err)
	defer squatter.Close()
	for why, setting := range map[string]string{
		"beyond loopback": `listen = ["tcp://:0"]`,
		"folder":          fmt.Sprintf(`listen = ["unix://%s"]`, h.Path("missing/b.sock")),
		"another process": fmt.Sprintf(`listen = ["unix://%s"]`, h.Path("taken.sock")),
		"no group":        `socket-group = "no-such-group"`,
	} {
		f.configure(setting)
		f.restart(why + ".*not restarting")
		h.Must(c.Flush())
	}

	// The gateway's own socket is in nobody's way.
	f.configure(fmt.Sprintf(`listen = ["unix://%s"]`, f.a.Socket()))
	f.restart("resumed NBD connections")
	h.Must(c.Flush())
}

func TestARestartKeepsAFinalEnd(t *testing.T) {
	f := follow(t)
	h := f.host
	fence := func(p *rig.Pool) {
		rival := p.From(h.Host()).Serve("--takeover")
		p.AwaitState("fenced")
		rival.Gateway.Stop()
	}
	c := f.a.Connect()
	fence(f.b)
	for range 2 {
		f.restart("resumed NBD connections")
		h.Must(c.Flush())
		h.Expect(2, "fenced", "rmr-nbd", "status", "b")
		if _, err := os.Stat(f.b.Socket()); err == nil {
			t.Fatal("a pool that was fenced has a socket")
		}
	}
	h.Expect(1, "fenced", "rmr-nbd", "stats", "reset", "b")

	fence(f.a)
	f.gateway.Signal(syscall.SIGUSR2)
	f.gateway.Expect(3, "pool b: fenced")
}
