//go:build integration

package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func (a adminHost) requireFile(name string, want []byte) {
	a.T.Helper()
	got, err := os.ReadFile(a.Path(name))
	a.Must(err)
	a.Must(difference(name, got, want))
}

func TestCloneFromAnotherHost(t *testing.T) {
	h := parallel(t)
	h.Run("rmr-nbd", "keygen", "key")
	h.Run("rmr-nbd", "keygen", "other-key")
	key, otherKey := []string{"--key-file", h.Path("key")}, []string{"--key-file", h.Path("other-key")}
	p := h.Create("vol", 8*mib, h.Stords(2, key...), key...).Serve(key...)
	im := newImage(p, 8*mib)
	im.write(mib, 2*mib)
	h.Run("rmr-nbd", "snapshot", "create", "vol", "one")
	want := im.clone()
	im.write(0, 2*mib)

	admin := adminHost{h.Host(), []string{"--config", h.Path("admin.toml")}}
	config := fmt.Sprintf("[pool.vol]\nmember = [%q]\nkey-file = [%q]\n[pool.apart]\nkey-file = [%q]\n", p.Members[1].Addr(), key[1], otherKey[1])
	h.Must(os.WriteFile(h.Path("admin.toml"), []byte(config), 0o600))
	here := h.Run(append([]string{"rmr-nbd", "clone", "vol@one", "near"}, key...)...)
	there := admin.expect(0, "clone: 100%", "clone vol@one far").Stdout
	if there != strings.Replace(here, "near", "far", 1) || p.Gateway.Count(`"clone":"far"`) != 1 {
		t.Fatalf("on the serving host:\n%s\nand elsewhere:\n%s", here, there)
	}
	want.via((&rig.Pool{Host: h, Name: "far", Members: p.Members}).Serve(key...)).checkCopies()
	admin.expect(1, "clone vol@one: pool far: it exists already", "clone vol@one far")

	// The holder lacks the key of these nodes.
	apart := &rig.Pool{Host: h, Name: "apart", Members: h.Stords(1, otherKey...)}
	admin.expect(0, "pool apart: cloned", "clone vol@one apart --member "+apart.Members[0].Addr())
	want.via(apart.Serve(otherKey...)).checkCopies()
	im.check()
}

func TestRelayedCloneIsInterrupted(t *testing.T) {
	h := parallel(t)
	p := h.Create("vol", 16*mib, h.Stords(1)).Serve("--io-timeout", "5m")
	im := newImage(p, 16*mib)
	im.write(0, 16*mib)
	h.Run("rmr-nbd", "snapshot", "create", "vol", "one")
	h.Must(os.WriteFile(h.Path("admin.toml"), fmt.Appendf(nil, "[pool.vol]\nmember = [%q]\n", p.Members[0].Addr()), 0o600))
	admin := adminHost{h.Host(), []string{"--config", h.Path("admin.toml")}}

	// The clone's data waits on its way to the node, so the clone cannot end.
	node := h.Stords(1)[0]
	cable := rig.NewRelay(node)
	held, release := context.WithCancel(t.Context())
	defer release()
	var filling atomic.Bool
	cable.SetFilter(func(size int) bool {
		if size > 16*kib {
			filling.Store(true)
			<-held.Done()
		}
		return true
	})
	line := "clone vol@one twin --member " + cable.Front.Addr()
	command := admin.Start(admin.command(line)...)
	h.Eventually("the clone is being filled", filling.Load)
	admin.expect(1, "making a clone of that name already", line)
	im.write(0, 4*kib)

	command.Signal(unix.SIGINT)
	command.Expect(1, "interrupted")
	release()
	p.Gateway.Await(`"clone":"twin".*canceled`)
	h.Run("test", "!", "-e", node.File("twin"))
}

func TestCopyFromAnotherHost(t *testing.T) {
	h := parallel(t)
	p, im := serveThree(h, 16*mib)
	admin := newAdminHost(h, p.Members[1])
	versions := map[string][]byte{}
	for i, name := range []string{"zero", "one", "two", "three"} {
		im.write(i*3*mib, 2*mib+512)
		h.Run("rmr-nbd", "snapshot", "create", "vol", name)
		versions[name] = im.clone().data
	}

	for _, line := range []string{"copy vol@one vol.img", "copy vol@two vol.img --since one --yes"} {
		here := h.Run(append([]string{"rmr-nbd"}, strings.Fields(line)...)...)
		if there := admin.expect(0, "copy: 100%", line).Stdout; there != here {
			t.Fatalf("%s:\non the serving host %s\nand elsewhere %s", line, here, there)
		}
	}
	admin.requireFile("vol.img", versions["two"])

	standby := p.From(h.Host()).StandBy()
	standby.Host.Run("rmr-nbd", "copy", "vol@three", "vol.img")
	adminHost{Rig: standby.Host}.requireFile("vol.img", versions["three"])
	standby.Gateway.Stop()

	client := p.Connect()
	admin.expect(1, "an NBD client .* is connected; a copy needs the pool to itself", "copy vol.img vol --yes")
	client.Close()
	admin.expect(1, "give --yes", "copy vol.img vol")
	admin.expect(1, "nothing was changed; first run: rmr-nbd grow", "copy "+h.Sparse(17*mib)+" vol --yes")
	im.check()

	admin.expect(0, "vol.img is copied to it", "copy vol.img vol --yes")
	(&image{p, versions["two"]}).checkCopies()

	p.Gateway.Stop()
	p.Serve("--read-only")
	admin.expect(1, "serves it read-only", "copy vol.img vol --yes")
}

// startStuckRestore returns once a copy from another host has begun to write. It cannot end until member 3 is thawed.
func startStuckRestore(h *rig.Rig) (*image, adminHost, *rig.Process) {
	p, im := serveThree(h, 16*mib, "--io-timeout", "5m")
	admin := newAdminHost(h, p.Members[0])
	im.data = random(16 * mib)
	h.Must(os.WriteFile(admin.Path("vol.img"), im.data, 0o600))
	sent := func(s rig.PoolStatus) int64 { return s.Member(2).Paths[0].BytesSent }
	before := sent(p.Status())
	p.Members[2].Freeze()
	command := admin.Start(admin.command("copy vol.img vol --yes")...)
	p.Await("the copy writes", func(s rig.PoolStatus) bool { return sent(s) > before+128*kib })
	return im, admin, command
}

func TestRelayedCopyOutlastsItsMember(t *testing.T) {
	im, admin, command := startStuckRestore(parallel(t))
	p := im.pool
	if client, err := rig.Dial(p.Socket(), "vol"); err == nil {
		client.Close()
		t.Error("a client has connected during the copy")
	}
	admin.expect(1, "a copy is overwriting it", "copy vol.img vol --yes")
	admin.expect(0, "statistics reset", "stats reset vol")

	p.Members[0].Kill()
	p.Members[2].Thaw()
	command.Expect(0, "16 MiB written")
	im.check()
}

func TestRelayedCopyIsInterrupted(t *testing.T) {
	im, admin, command := startStuckRestore(parallel(t))
	command.Signal(unix.SIGINT)
	command.Expect(1, "interrupted; the copy is not whole")
	im.pool.Members[2].Thaw()
	admin.Eventually("the copy is repeated", func() bool { return admin.Try(admin.command("copy vol.img vol --yes")...).Status == 0 })
	im.checkCopies()
}

func TestRelayedCopyEndsWithItsHolder(t *testing.T) {
	im, _, command := startStuckRestore(parallel(t))
	im.pool.Gateway.Kill()
	im.pool.Members[2].Thaw()
	im.pool.Serve()
	command.Expect(1, "the NBD connection is lost: .*; the copy is not whole")
}
