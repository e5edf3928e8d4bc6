//go:build integration

package e2e

import (
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const handedOver = "handed the pool over"

// joinAsMigratable starts a migratable gateway on a new host, and waits for its socket.
func joinAsMigratable(t *testing.T, p *rig.Pool, flags ...string) *rig.Pool {
	t.Helper()
	other := p.From(newHost(t))
	other.Launch(append(flags, "--migratable")...).Gateway.Await("serving NBD")
	return other
}

// checkNoResync fails if any member has had anything to fetch.
func checkNoResync(holder *rig.Pool, gateways ...*rig.Pool) {
	t := holder.Host.T
	t.Helper()
	for _, m := range holder.AwaitState("healthy").Members {
		if m.SyncedBytes != 0 {
			t.Fatalf("member %d has fetched %d bytes", m.ID, m.SyncedBytes)
		}
	}
	for _, g := range gateways {
		if g.Gateway.Count(`"level":"error"|member is (syncing|failed)`) > 0 {
			t.Fatalf("a gateway has had trouble:\n%s", g.Gateway.Log())
		}
	}
}

func TestMigratableGatewaysTakeTurns(t *testing.T) {
	const size = 16 * mib
	h := parallel(t)
	metrics := rig.Loopback() + ":9100"
	a, im := serveThree(h, size, "--migratable", "--io-timeout", "1m", "--metrics", metrics)
	b := joinAsMigratable(t, a, "--io-timeout", "1m")
	b.Connect().Close()
	im.write(0, size)
	if n := a.Gateway.Count(handedOver); n != 0 {
		t.Fatalf("%d hand-overs before the other host has had a request", n)
	}

	// Each request of one host meets the other's clients in full flow.
	for _, hosts := range [][2]*rig.Pool{{b, a}, {a, b}} {
		l := startLoad(im.via(hosts[0]), size/2)
		for i := range 6 {
			im.via(hosts[1]).write(size/2+i*mib, 64*kib)
			l.advance()
		}
		l.stop()
	}
	im.via(b).check()
	checkNoResync(b, a, b)
	im.via(b).checkCopies()

	a.Gateway.Await("changes hands often")
	for _, p := range []*rig.Pool{a, b} {
		p.Host.Expect(0, "warning +the pool changes hands often", "rmr-nbd", "status", "vol")
	}
	response, err := http.Get("http://" + metrics + "/metrics")
	h.Must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	h.Must(err)
	if !regexp.MustCompile(`rmr_pool_handovers_total\{pool="vol"\} [1-9]\d`).Match(text) {
		t.Fatalf("the hand-overs are not counted:\n%s", text)
	}
	for _, p := range []*rig.Pool{a, b} {
		p.Gateway.Stop()
	}
}

func TestCommandsFollowAMigratablePool(t *testing.T) {
	const size = 8 * mib
	h := parallel(t)
	a, im := serveThree(h, size, "--migratable")
	im.write(0, mib)
	before := im.clone()
	h.Run("rmr-nbd", "snapshot", "create", "vol", "mon")
	h.Expect(1, "its gateway is migratable", "rmr-nbd", "snapshot", "attach", "vol", "mon")
	named := a.From(h)
	named.Members = a.Members[:1]
	b := joinAsMigratable(t, named)
	hasSnapshot := func(p *rig.Pool) bool {
		c, err := rig.Dial(p.Socket(), "vol@mon")
		if err != nil {
			return false
		}
		defer c.Close()
		h.Must(difference("the snapshot", readExport(h, c), before.data))
		return true
	}

	b.Host.Run("rmr-nbd", "grow", "vol", "--size", "12M")
	h.Eventually("the other host offers the new size", func() bool { return b.Connect().Size() == 12*mib })
	im.data = append(im.data, make([]byte, 4*mib)...)

	// The only member that the second gateway was told of is gone.
	a.Members[0].Stop()
	a.AwaitMember(1, out...)
	for _, hosts := range [][2]*rig.Pool{{b, a}, {a, b}, {b, a}} {
		holder, other := hosts[0], hosts[1]
		im.via(holder).write(0, 12*mib)
		h.Eventually("the snapshot's export has moved", func() bool { return hasSnapshot(holder) && !hasSnapshot(other) })
		other.Host.Run("rmr-nbd", "sync", "pause", "vol")
		holder.Host.Run("rmr-nbd", "sync", "resume", "vol")
	}

	// With no holder, a command makes the gateway on its host take the pool.
	b.Gateway.Stop()
	h.Expect(0, "mon", "rmr-nbd", "snapshot", "list", "vol")
	im.check()
}

func TestAPlainHolderRefusesAHandOver(t *testing.T) {
	h := parallel(t)
	plain, im := serveThree(h, 8*mib)
	other := plain.From(newHost(t))
	h.Must(os.WriteFile(other.Host.Path("nbd.toml"), []byte("[pool.vol]\nmigratable = true\n"), 0o600))
	serve := slices.Concat([]string{"rmr-nbd", "serve", "vol"}, rig.MemberFlags(plain.Members...))
	other.Host.Expect(2, "cannot be combined with --takeover", append(serve, "--takeover")...)
	other.Launch().Gateway.Await("serving NBD")

	c := other.Connect()
	for range 2 {
		if err := c.Write(random(4*kib), 0); !errors.Is(err, syscall.EIO) {
			t.Fatalf("a write beside a plain holder: %v", err)
		}
		im.write(mib, 4*kib)
	}
	other.Gateway.Await("not migratable.*waited for the pool have failed")
	im.check()

	// The same connection works once the holder has gone.
	plain.Gateway.Stop()
	got := make([]byte, 4*kib)
	h.Must(c.Read(got, mib))
	h.Must(difference("the read", got, im.data[mib:mib+4*kib]))
}

func TestAFencedMigratableGatewayFailsItsClients(t *testing.T) {
	h := parallel(t)
	p, im := serveThree(h, 8*mib, "--migratable")
	c := p.Connect()
	im.write(0, mib)
	taker := p.From(newHost(t)).Serve("--takeover")
	p.Gateway.Expect(3, "fenced")
	if err := c.Write(random(4*kib), 0); err == nil {
		t.Fatal("a fenced gateway has taken a write")
	}
	im.via(taker).check()
}
