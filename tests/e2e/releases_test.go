//go:build integration

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/rmr-nbd/rmr/internal/rig"
)

var release1 = sync.OnceValues(func() (string, error) { return rig.BuildRevision(".", rig.Release1) })

// The first run builds release 1, since its modules cannot be fetched from inside
// the namespaces. If that fails, only the tests that need the release do.
func init() {
	if work == "" {
		_, _ = release1()
	}
}

// releases returns the folders with the commands of release 1 and of today.
func releases(t *testing.T) (old, today string) {
	t.Helper()
	old, err := release1()
	if err != nil {
		t.Fatal(err)
	}
	return old, filepath.Join(work, "bin")
}

// The history's registers lie in the first MiB of a mixed pool, and the image has the rest.
const (
	mixedSize   = 4 * mib
	historySize = mib
)

// mixedPool is a pool of three members under checked load, whose daemons each have their own release.
type mixedPool struct {
	*rig.Pool
	image   *image
	history *history
	keyed   bool
}

func serveMixed(t *testing.T, gateway string, members [3]string, keyed bool) *mixedPool {
	h := newHost(t).With(gateway)
	if keyed { // in the config files, so that every restart finds it
		h.Run("rmr-nbd", "keygen", "key")
		for _, file := range []string{"nbd.toml", "stord.toml"} {
			h.Must(os.WriteFile(h.Path(file), fmt.Appendf(nil, "key-file = [%q]\n", h.Path("key")), 0o644))
		}
	}
	var stords []*rig.Stord
	for _, bin := range members {
		stords = append(stords, h.With(bin).NewStord().Start())
	}
	p := &mixedPool{Pool: h.Create("vol", mixedSize, stords).Serve(impatient...), keyed: keyed}
	p.expectRelease(p.Gateway, gateway)
	for i, m := range stords {
		p.expectRelease(m.Process, members[i])
	}
	p.image = newImage(p.Pool, mixedSize)
	p.rewrite()
	p.history = startHistory(p.Pool)
	return p
}

// rewrite gives all but the history's part of the pool new data.
func (p *mixedPool) rewrite() { p.image.write(historySize, mixedSize-historySize) }

// expectRelease keeps a slip in the rig from testing a release against itself.
func (p *mixedPool) expectRelease(daemon *rig.Process, bin string) {
	p.Host.T.Helper()
	program, err := os.Stat(fmt.Sprintf("/proc/%d/exe", daemon.PID()))
	p.Host.Must(err)
	for _, name := range []string{"rmr-nbd", "rmr-stord"} {
		if want, err := os.Stat(filepath.Join(bin, name)); err == nil && os.SameFile(program, want) {
			return
		}
	}
	p.Host.T.Fatalf("process %d does not run a command from %s", daemon.PID(), bin)
}

// switchMember restarts a member with another release. It then has to fetch what it has missed.
func (p *mixedPool) switchMember(id int, bin string, end func(*rig.Process)) {
	p.Host.T.Helper()
	m := p.Members[id-1]
	m.Host = m.Host.With(bin)
	m.Store(p.Name) // The command is replaced before the daemon is, and has to understand it.
	end(m.Process)
	p.AwaitMember(id, out...)
	p.rewrite()
	p.history.advance()

	m.Start()
	p.expectRelease(m.Process, bin)
	p.AwaitState("healthy")
	if fetched := m.Store(p.Name).SyncedBytes; fetched < mixedSize-historySize {
		p.Host.T.Fatalf("member %d has fetched %d bytes, which is less than it missed", id, fetched)
	}
	p.Host.Must(p.compareImage())
	p.history.advance()
}

// switchGateway restarts the gateway with another release, which inherits a member that is behind.
func (p *mixedPool) switchGateway(bin string, end func(*rig.Process)) {
	p.Host.T.Helper()
	behind := p.Members[1]
	end(behind.Process)
	p.rewrite()
	p.Host = p.Host.With(bin)
	p.AwaitState("degraded") // The command is replaced before the daemon is, and has to understand it.
	end(p.Gateway)

	p.Launch(impatient...)
	p.history.advance()
	p.expectRelease(p.Gateway, bin)
	behind.Start()
	p.AwaitState("healthy")
	p.Host.Must(p.compareImage())
}

// compareImage reads the image's part of every store, which the load leaves alone.
func (p *mixedPool) compareImage() (err error) {
	for _, m := range p.Members {
		store := m.Store(p.Name)
		content, readErr := os.ReadFile(store.Path)
		p.Host.Must(readErr)
		data := content[store.DataOffset:][historySize:mixedSize]
		err = errors.Join(err, difference(store.Path+", after the history's part,", data, p.image.data[historySize:]))
	}
	return err
}

// verify stops the load, and judges the history, the pool's data and every copy.
func (p *mixedPool) verify() {
	p.Host.T.Helper()
	p.history.stop()
	p.Host.Must(p.judge())
	p.Host.Expect(0, "no difference", "rmr-nbd", "scrub", p.Name)
	for _, m := range p.AwaitState("healthy").Members {
		if m.Paths[0].Encrypted != p.keyed {
			p.Host.T.Fatalf("member %d: encrypted is %v, with a key is %v", m.ID, m.Paths[0].Encrypted, p.keyed)
		}
	}
}

func (p *mixedPool) judge() error {
	p.AwaitState("healthy")
	if got := p.history.verdict(); got != porcupine.Ok {
		return fmt.Errorf("the history of %d requests is %s", len(p.history.ops), got)
	}
	data := readAll(p.Pool)
	copy(p.image.data, data[:historySize])
	err := difference("the pool", data, p.image.data)
	for _, m := range p.Members {
		err = errors.Join(err, p.image.compareStore(m))
	}
	return err
}

func TestMixedReleasesUnderFaults(t *testing.T) {
	t.Parallel()
	old, today := releases(t)
	for _, c := range []struct {
		name             string
		gateway, members string
		keyed            bool
	}{
		{"old members and a new gateway", today, old, false},
		{"old members and a new gateway with a key", today, old, true},
		{"new members and an old gateway", old, today, false},
		{"new members and an old gateway with a key", old, today, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			p := serveMixed(t, c.gateway, [3]string{c.members, c.members, c.members}, c.keyed)
			for i, fault := range faults {
				t.Log(fault.name)
				fault.do(p.Pool, p.Members[i%3], p.Members[(i+1)%3], p.history.advance)
				p.history.advance()
				p.AwaitState("healthy")
			}

			// A blank member of the gateway's release copies everything from the other release.
			added := p.Host.NewStord().Start()
			p.Host.Run("rmr-nbd", "member", "add", p.Name, added.Addr())
			p.Members = append(p.Members, added)
			p.AwaitMember(4, "normal")
			p.verify()
		})
	}
}

// The first member to switch has only peers of the other release to fetch from.
// Between them, the two orders put each gateway before every mix of members.
func TestRollingUpgradeAndRollback(t *testing.T) {
	t.Parallel()
	old, today := releases(t)
	for _, c := range []struct {
		name         string
		end          func(*rig.Process)
		gatewayFirst bool
		keyed        bool
	}{
		{"stops, members first", (*rig.Process).Stop, false, false},
		{"stops, gateway first, with a key", (*rig.Process).Stop, true, true},
		{"kills, gateway first", (*rig.Process).Kill, true, false},
		{"kills, members first, with a key", (*rig.Process).Kill, false, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			p := serveMixed(t, old, [3]string{old, old, old}, c.keyed)
			for _, bin := range []string{today, old} {
				t.Log("switching to", bin)
				if c.gatewayFirst {
					p.switchGateway(bin, c.end)
				}
				for id := 1; id <= len(p.Members); id++ {
					p.switchMember(id, bin, c.end)
				}
				if !c.gatewayFirst {
					p.switchGateway(bin, c.end)
				}
			}
			p.verify()
		})
	}
}

// The planted faults are what a misunderstanding between releases would leave behind.
func TestMixedReleaseChecksCatchDamage(t *testing.T) {
	t.Parallel()
	old, today := releases(t)
	p := serveMixed(t, today, [3]string{old, today, old}, false)
	p.history.stop()
	p.Host.Must(p.judge())
	expect := func(err error, words string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Fatalf("got %v, want an error that says %q", err, words)
		}
	}

	const missed = 3 * mib
	stale := p.Members[2]
	spoil(stale, p.Name, []byte{^p.image.data[missed]}, missed)
	expect(p.compareImage(), stale.File(p.Name))
	expect(p.judge(), stale.File(p.Name))
	spoil(stale, p.Name, p.image.data[missed:missed+1], missed)

	_, err := p.history.do(p.Connect(), 0, access{write: true}, nil)
	p.Host.Must(err)
	for _, m := range p.Members {
		spoil(m, p.Name, p.image.data[:registerSize], 0) // as it was before that write
	}
	expect(p.judge(), string(porcupine.Illegal))
}
