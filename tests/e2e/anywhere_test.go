//go:build integration

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const cameFromAfar = "a command has come from another host"

// adminHost serves nothing, and knows one member.
type adminHost struct {
	*rig.Rig
	flags []string
}

func newAdminHost(h *rig.Rig, known *rig.Stord, flags ...string) adminHost {
	return adminHost{h.Host(), append(rig.MemberFlags(known), flags...)}
}

func (a adminHost) command(line string) []string {
	return slices.Concat([]string{"rmr-nbd"}, strings.Fields(line), a.flags)
}

func (a adminHost) expect(status int, pattern, line string) rig.Result {
	a.T.Helper()
	return a.Expect(status, pattern, a.command(line)...)
}

// holderStatus has the fields that say who has answered.
type holderStatus struct {
	rig.PoolStatus
	Gateway       *struct{ PID int }
	RemoteGateway *struct{ PID int } `json:"remote_gateway"`
}

func (a adminHost) status() holderStatus {
	return rig.JSON[holderStatus](a.Rig, a.command("status vol --json")...)
}

func TestCommandsFromAnotherHost(t *testing.T) {
	h := parallel(t)
	h.Run("rmr-nbd", "keygen", "key")
	key := []string{"--key-file", h.Path("key")}
	nodes := h.Stords(5, key...)
	p := h.Create("vol", 8*mib, nodes[:3], key...).Serve(key...)
	im := newImage(p, 8*mib)
	im.write(0, 8*mib)
	admin := newAdminHost(h, nodes[1], key...)
	same := func(line string) {
		t.Helper()
		here := h.Try(append([]string{"rmr-nbd"}, strings.Fields(line)...)...)
		there := admin.Try(admin.command(line)...)
		if here.Stdout != there.Stdout || here.Status != there.Status || here.Status != 0 && here.Stderr != there.Stderr {
			t.Fatalf("%s:\non the serving host %+v\nand elsewhere %+v", line, here, there)
		}
	}

	if s := admin.status(); s.Gateway != nil || s.RemoteGateway == nil || s.RemoteGateway.PID != p.Gateway.PID() || s.Member(1).Paths[0].BytesSent < 8*mib {
		t.Fatalf("the status is not the holder's: %+v", s)
	}
	admin.expect(0, `vol.sock, on the holder's host(?s:.*)REQUESTS`, "status vol")
	admin.expect(0, "healthy", "wait vol")
	admin.expect(0, "statistics reset", "stats reset vol")
	admin.expect(0, "settings changed", "set vol --sync-rate 1G --path-policy round-robin")
	admin.expect(0, "resync paused", "sync pause vol")
	if s := p.Status(); !s.SyncPaused || s.Member(1).Paths[0].BytesSent >= mib {
		t.Fatalf("the commands have had no effect: %+v", s)
	}
	admin.expect(0, "resync resumed", "sync resume vol")

	spoil(nodes[2], "vol", []byte{^im.data[mib]}, mib)
	admin.expect(0, "bad on member 3; repaired", "scrub vol --repair")
	for _, line := range []string{"scrub vol --json", "upgrade vol", "grow vol --size 1M", "member remove vol 2", "member enable vol 4", "recover vol --from 1"} {
		same(line)
	}

	admin.expect(0, "snapshot before is taken", "snapshot create vol before")
	same("snapshot list vol --json")
	same("snapshot create vol before")
	admin.expect(1, "give --yes", "snapshot delete vol before")
	admin.expect(0, "is deleted", "snapshot delete vol before --yes")

	admin.expect(0, "is disconnected", "path disconnect vol 1 "+nodes[0].Addr())
	p.AwaitMember(1, out...)
	admin.expect(1, "degraded", "status vol")
	admin.expect(0, "is reconnecting", "path reconnect vol 1 "+nodes[0].Addr())
	admin.expect(0, "healthy", "wait vol")
	admin.expect(0, "in maintenance", "member disable vol 1")
	admin.expect(0, "is enabled", "member enable vol 1")
	admin.expect(0, "member 4 is added", "member add vol "+nodes[3].Addr())
	admin.expect(0, "healthy", "wait vol")

	// The member that relays the command, and the only one that the host knows, leave the pool.
	admin.expect(0, "member 1 is removed", "member remove vol 1 --yes")
	admin.expect(0, "member 2 is replaced", "member replace vol 2 "+nodes[4].Addr()+" --yes")
	admin.expect(0, "its size is now 16 MiB", "grow vol --size 16M")
	if s := p.AwaitState("healthy"); s.Size != 16*mib || s.Copies != 3 {
		t.Fatalf("in the end: %+v", s)
	}
	im.data = append(im.data, make([]byte, 8*mib)...)
	im.check()

	newAdminHost(h, nodes[2]).expect(1, "key", "stats reset vol")
	p.Gateway.Stop()
	admin.expect(1, "no gateway holds it, on any host", "stats reset vol")
	admin.expect(0, "resync paused", "sync pause vol")
}

func TestPathsAreChangedFromAnotherHost(t *testing.T) {
	h := parallel(t)
	m := h.NewStord()
	m.Listen = append(m.Listen, "tcp://"+rig.Loopback()+":0")
	first, second := m.Start().Listen[0], m.Listen[1]
	m.Listen = m.Listen[:1]
	p := h.Create("vol", mib, []*rig.Stord{m}).Serve()
	admin := newAdminHost(h, m)

	admin.expect(0, "is added", "path add vol 1 "+second)
	p.Await("the new path is up", func(s rig.PoolStatus) bool { return pathTo(s.Member(1), second).State == "up" })
	admin.expect(0, "is removed", "path remove vol 1 "+first) // It may be the one that carries this command.
	admin.expect(1, "last path", "path remove vol 1 "+second)
	if paths := p.Status().Member(1).Paths; len(paths) != 1 || pathTo(p.Status().Member(1), second).State != "up" {
		t.Fatalf("the paths are %+v", paths)
	}
	im := newImage(p, mib)
	im.write(0, mib)
	im.checkCopies()
}

func TestRecoverFromAnotherHost(t *testing.T) {
	h := parallel(t)
	p, im := serveThree(h, mib)
	im.write(0, mib)
	p.Members[0].Kill()
	p.Members[1].Kill()
	p.AwaitState("waiting")
	admin := newAdminHost(h, p.Members[2])

	admin.expect(1, "give --yes", "recover vol --from 3")
	admin.expect(0, "recovered from member 3", "recover vol --from 3 --yes")
	if p.Gateway.Count(`"command":"recover".*`+cameFromAfar) != 1 {
		t.Fatal("the holder has not carried it out")
	}
	p.Gateway.Stop()
	p.Launch().AwaitState("degraded")
	im.check()
}

func TestUpgradeFromAnotherHost(t *testing.T) {
	p := newOldPool(t, 16*mib)
	admin := newAdminHost(p.Host, p.Members[0])
	admin.expect(1, "give --yes", "upgrade vol")
	admin.expect(0, "upgraded; every member has checksums", "upgrade vol --yes")
	admin.expect(0, "nothing to do", "upgrade vol")
	p.verify()
}

// startStuckCommand returns once the holder has a command that it cannot finish until member 3 is thawed.
func startStuckCommand(h *rig.Rig) (*rig.Pool, *rig.Process) {
	p, _ := serveThree(h, 8*mib)
	h.Run("rmr-nbd", "snapshot", "create", "vol", "first")
	admin := newAdminHost(h, p.Members[0])
	p.Members[2].Freeze()
	command := admin.Start(admin.command("snapshot create vol second")...)
	p.Gateway.Await(cameFromAfar)
	if !command.Running() {
		h.T.Fatalf("the command has not waited: %s", command.Log())
	}
	return p, command
}

func TestRelayedCommandOutlastsItsMember(t *testing.T) {
	p, command := startStuckCommand(parallel(t))
	p.Members[0].Kill()
	p.Members[2].Thaw()
	command.Expect(0, "snapshot second is taken")
	if n := p.Gateway.Count(cameFromAfar); n != 1 {
		t.Fatalf("the gateway has got %d commands", n)
	}
}

func TestRelayedCommandIsNotRepeatedAfterItsHolderDies(t *testing.T) {
	p, command := startStuckCommand(parallel(t))
	p.Gateway.Kill()
	p.Members[2].Thaw()
	p.Serve()
	command.Expect(1, "the outcome is unknown")
	if n := p.Gateway.Count(cameFromAfar); n != 0 {
		t.Fatalf("the next gateway has got %d commands", n)
	}
}

func TestStatusFromAnotherHostWithAFrozenHolder(t *testing.T) {
	h := parallel(t)
	p, _ := serveThree(h, mib)
	p.Gateway.Freeze()
	if s := newAdminHost(h, p.Members[0]).status(); s.RemoteGateway != nil || len(s.Members) != 3 {
		t.Fatalf("the status is not the members': %+v", s)
	}
}

func TestCommandsFromAnotherHostWithRelease1(t *testing.T) {
	old, today := releases(t)
	serve := func(t *testing.T, gateway string, members ...string) (*rig.Pool, adminHost) {
		h := parallel(t)
		var nodes []*rig.Stord
		for _, bin := range members {
			nodes = append(nodes, h.With(bin).NewStord().Start())
		}
		p := h.With(gateway).Create("vol", mib, nodes).Serve()
		admin := newAdminHost(h, nodes[0])
		admin.expect(0, "healthy", "status vol")
		admin.expect(0, "healthy", "wait vol")
		return p, admin
	}
	t.Run("gateway", func(t *testing.T) {
		p, admin := serve(t, old, today, today)
		named := fmt.Sprintf(`\(pid %d\), is too old for commands from other hosts; upgrade that rmr-nbd`, p.Gateway.PID())
		if refusal := admin.expect(1, named, "grow vol --size 2M").Stderr; strings.Contains(refusal, "--takeover") {
			t.Fatalf("grow names a flag that only serve has: %s", refusal)
		}
		for _, line := range []string{"stats reset vol", "clone vol@one twin", "copy vol@one vol.img", "copy " + admin.Sparse(mib) + " vol"} {
			admin.expect(1, named, line)
		}
	})
	t.Run("all members", func(t *testing.T) {
		p, admin := serve(t, today, old, old)
		admin.expect(1, regexp.QuoteMeta(p.Members[0].Addr())+`\) is too old to relay commands; upgrade that rmr-stord`, "grow vol --size 2M")
	})
	t.Run("the member that is known", func(t *testing.T) {
		p, admin := serve(t, today, old, today)
		admin.expect(0, "its size is now 2 MiB", "grow vol --size 2M")
		if size := p.Status().Size; size != 2*mib {
			t.Fatalf("the size is %d", size)
		}
	})
}
