//go:build integration

package e2e

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/rmr-nbd/rmr/internal/rig"
)

type fault struct {
	name string
	do   func(p *rig.Pool, victim, other *rig.Stord, advance func())
}

var impatient = []string{"--io-timeout", "1s"}

var faults = []fault{
	{"kill a member", func(_ *rig.Pool, victim, _ *rig.Stord, advance func()) {
		victim.Kill()
		advance()
		victim.Start()
	}},
	{"stop a member", func(_ *rig.Pool, victim, _ *rig.Stord, advance func()) {
		victim.Stop()
		advance()
		victim.Start()
	}},
	{"freeze a member", func(_ *rig.Pool, victim, _ *rig.Stord, advance func()) {
		victim.Freeze()
		advance()
		victim.Thaw()
	}},
	{"kill one member, then another as the first returns", func(_ *rig.Pool, victim, other *rig.Stord, advance func()) {
		victim.Kill()
		advance()
		victim.Start()
		other.Kill()
		advance()
		other.Start()
	}},
	{"kill the gateway", func(p *rig.Pool, _, _ *rig.Stord, _ func()) {
		p.Gateway.Kill()
		p.Launch(impatient...)
	}},
	{"stop the gateway", func(p *rig.Pool, _, _ *rig.Stord, _ func()) {
		p.Gateway.Stop()
		p.Launch(impatient...)
	}},
	{"freeze the gateway for longer than its time-out", func(p *rig.Pool, _, _ *rig.Stord, _ func()) {
		p.Gateway.Freeze()
		time.Sleep(1500 * time.Millisecond)
		p.Gateway.Thaw()
	}},
	{"kill the gateway with writes on only some members", func(p *rig.Pool, victim, other *rig.Stord, advance func()) {
		victim.Freeze()
		time.Sleep(100 * time.Millisecond)
		p.Gateway.Kill()
		victim.Kill()
		other.Kill()
		victim.Start()
		p.Launch(impatient...)
		advance()
		other.Start()
	}},
	{"kill everything", func(p *rig.Pool, _, _ *rig.Stord, _ func()) {
		p.Gateway.Kill()
		for _, m := range p.Members {
			m.Kill()
		}
		p.Launch(impatient...)
		for _, m := range p.Members {
			m.Start()
		}
	}},
}

func TestHistoryUnderFaults(t *testing.T) {
	t.Parallel()
	t.Run("one connection", func(t *testing.T) { historyUnderFaults(t, 1, "--connections=1") })
	t.Run("four connections, by default", func(t *testing.T) { historyUnderFaults(t, 4) })
}

// historyUnderFaults runs daemons that are told of 16 CPUs.
func historyUnderFaults(t *testing.T, connections int, flags ...string) {
	p, im := serveThree(parallel(t).WithEnv("GOMAXPROCS=16"), 4*mib, slices.Concat(impatient, flags)...)
	p.Await("each path has its connections", func(s rig.PoolStatus) bool { return s.Member(1).Paths[0].Connections == connections })
	rounds := 2
	if os.Getenv("RMR_SOAK") == "1" {
		rounds = 30
	}
	h := startHistory(p)
	for range rounds {
		for _, i := range rand.Perm(len(faults)) {
			ids := rand.Perm(len(p.Members))
			t.Logf("%s (members %d, %d)", faults[i].name, ids[0]+1, ids[1]+1)
			faults[i].do(p, p.Members[ids[0]], p.Members[ids[1]], h.advance)
			h.advance()
			p.AwaitState("healthy")
		}
	}
	h.stop()
	if got := h.verdict(); got != porcupine.Ok {
		t.Fatalf("the history of %d requests is %s", len(h.ops), got)
	}
	t.Logf("%d requests are linearizable", len(h.ops))
	im.data = readAll(p)
	im.checkCopies()
}

// The planted fault is a real lost write: the stores get their older block back. They have no
// checksums, which would keep it from the checker.
func TestHistoryCheckerCatchesLostWrite(t *testing.T) {
	host := parallel(t)
	p := host.Create("vol", 4*mib, host.Stords(3, "--checksums=false")).Serve()
	h := startHistory(p)
	h.stop()
	older := readAll(p)[:registerSize]
	_, err := h.do(p.Connect(), 0, access{write: true}, nil)
	p.Host.Must(err)
	if got := h.verdict(); got != porcupine.Ok {
		t.Fatalf("without the fault the history is %s", got)
	}
	for _, m := range p.Members {
		spoil(m, "vol", older, 0)
	}
	if got := h.verdict(); got != porcupine.Illegal {
		t.Fatalf("with a lost write the history is %s", got)
	}
}

// It runs alone and with the default settings, since its figures are of interest.
func TestLongestStall(t *testing.T) {
	p, im := serveThree(newHost(t), 8*mib)
	measure := func(what string, fail, mend func()) {
		l := startLoad(im, 8*mib)
		fail()
		t.Logf("longest stall with %s: %v", what, l.stop().Round(100*time.Microsecond))
		mend()
		im.checkCopies()
	}
	measure("no fault", func() {}, func() {})
	m := p.Members
	measure("a stopped member", m[0].Stop, func() { m[0].Start() })
	measure("a killed member", m[1].Kill, func() { m[1].Start() })
	measure("a frozen member", m[2].Freeze, m[2].Thaw)
}
