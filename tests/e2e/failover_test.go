//go:build integration

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	exitWorse = 2
	exitUsage = 2
)

// createWithWitness returns a pool of two members, and its three nodes. The last is the witness.
func createWithWitness(h *rig.Rig) (*rig.Pool, []*rig.Stord) {
	h.T.Helper()
	nodes := h.Stords(3)
	p := h.Create("vol", 4*mib, nodes[:2], "--witness", nodes[2].Addr())
	p.Members = nodes
	return p, nodes
}

// expectStandby checks what scripts see on a host that stands by for a healthy pool.
func expectStandby(t *testing.T, standby, holder *rig.Pool) {
	t.Helper()
	h := standby.Host
	h.Run("rmr-nbd", "wait", "vol", "--timeout", "1m")
	h.Expect(0, `standby +on this host`, "rmr-nbd", "status", "vol")
	h.Expect(exitWorse, "standing by", "rmr-nbd", "status", "vol", "--local")
	h.Expect(exitWorse, `holder +\S+ \(pid \d+\)\n`, "rmr-nbd", "status", "vol", "--local")
	h.Expect(exitWorse, "gave up", "rmr-nbd", "wait", "vol", "--local", "--timeout", "100ms")
	s := standby.Status()
	if !s.Standby || s.ServedHere || !strings.Contains(s.Holder, fmt.Sprintf("(pid %d)", holder.Gateway.PID())) {
		t.Fatalf("the standby shows %+v", s)
	}
	if _, err := os.Stat(standby.Socket()); err == nil {
		t.Fatal("the standby has a socket")
	}
	holder.Host.Run("rmr-nbd", "status", "vol", "--local")
	if s := holder.Status(); s.Standby || !s.ServedHere {
		t.Fatalf("the holder shows %+v", s)
	}
}

func awaitServedHere(p *rig.Pool) {
	p.Host.T.Helper()
	p.Await("this host serves it", func(s rig.PoolStatus) bool { return s.ServedHere })
}

func TestEitherNodeDiesWithItsGateway(t *testing.T) {
	h := parallel(t)
	p, nodes := createWithWitness(h)
	gateways := []*rig.Pool{p.Serve("--standby"), p.From(h.Host())}
	im := newImage(p, 4*mib)
	im.write(0, 4*mib)
	gateways[1].StandBy()
	for i, holder := range gateways {
		standby := gateways[1-i]
		expectStandby(t, standby, holder)
		standby.Host.Run("rmr-nbd", "set", "vol", "--sync-rate", "1G")

		nodes[i].Kill()
		holder.Gateway.Kill()
		awaitServedHere(standby)
		im = im.via(standby)
		im.check()
		im.write(i*mib, mib)

		h.Must(os.Remove(holder.Socket()))
		nodes[i].Start()
		holder.StandBy()
		im.checkCopies(nodes[:2]...)
	}
}

func TestStandbyFencesAFrozenHolder(t *testing.T) {
	h := parallel(t)
	first, im := serveThree(h, 4*mib)
	im.write(0, mib)
	second := first.From(h.Host()).StandBy()
	client := first.Connect()
	first.Gateway.Freeze()
	awaitServedHere(second)
	im.via(second).write(0, mib)
	first.Gateway.Thaw()
	refusesWrite(t, client)
	first.Gateway.Expect(exitFinal, "fenced")

	expectStandby(t, first.StandBy(), second)
	second.Gateway.Stop()
	awaitServedHere(first)
	im.checkCopies()
}

func TestAnyTwoOfThreeStart(t *testing.T) {
	h := parallel(t)
	p, nodes := createWithWitness(h)
	im := newImage(p.Serve(), 4*mib)
	restartWithout := func(absent *rig.Stord) {
		p.Gateway.Kill()
		for _, n := range nodes {
			n.Kill()
			if n != absent {
				n.Start()
			}
		}
		p.Launch()
	}
	for _, absent := range nodes {
		im.write(0, mib)
		restartWithout(absent)
		p.AwaitState("degraded")
		im.check()
		absent.Start()
		im.checkCopies(nodes[:2]...)
	}

	nodes[1].Kill()
	im.write(0, mib)
	restartWithout(nodes[0])
	p.Await("it waits for the member that is not stale", func(s rig.PoolStatus) bool {
		return s.State == "waiting" && slices.Equal(s.Needed, []int{1})
	})
	nodes[0].Start()
	im.checkCopies(nodes[:2]...)
}

func TestAWitnessIsNotTakenForACopy(t *testing.T) {
	h := parallel(t)
	nodes := h.Stords(3)
	witness := nodes[2]
	create := []string{"rmr-nbd", "create", "vol", "--size", "1T", "--witness", witness.Addr()}
	h.Expect(exitUsage, "exactly two members", slices.Concat(create, rig.MemberFlags(nodes[0], witness))...)
	created := h.Expect(0, `member 3: \S+ \(witness\)`, slices.Concat(create, rig.MemberFlags(nodes...))...)
	if !strings.Contains(created.Stderr, nodes[0].Addr()) || strings.Contains(created.Stderr, witness.Addr()) {
		t.Errorf("want warnings about the members' space alone:\n%s", created.Stderr)
	}
	p := (&rig.Pool{Host: h, Name: "vol", Members: nodes}).Serve()
	if s := p.Status(); s.Copies != 2 || s.Member(1).Witness || !s.Member(3).Witness {
		t.Fatalf("%+v", s)
	}
	h.Expect(0, `(?s)copies +2 of 2;.*checksums +yes.*3 \(witness\) +normal`, "rmr-nbd", "status", "vol")
	h.Expect(0, `vol +healthy .* 2\+witness`, "rmr-nbd", "list")
	h.Expect(0, "already", "rmr-nbd", "upgrade", "vol")
	h.Expect(0, `vol +witness +3 +- +-`, "rmr-stord", "status", "--dir", witness.Dir)
	h.Expect(0, `state +witness`, "rmr-stord", "inspect", witness.File("vol"))
	findings := h.Expect(0, "member 3 votes", "rmr-nbd", "doctor", "vol").Stdout
	if strings.Contains(findings, witness.Addr()+": the pool needs") {
		t.Errorf("doctor wants space on the witness:\n%s", findings)
	}
	h.Expect(1, "gives up the witness", "rmr-nbd", "member", "remove", "vol", "3")
	h.Run("rmr-nbd", "member", "remove", "vol", "3", "--yes")
	h.Expect(0, "member add vol ADDR --witness", "rmr-nbd", "doctor", "vol")
}

func TestWitnessForAPoolOfRelease1(t *testing.T) {
	old, _ := releases(t)
	h := parallel(t)
	nodes := h.With(old).Stords(3)
	p := h.With(old).Create("vol", 4*mib, nodes[:2]).Serve()
	im := newImage(p, 4*mib)
	im.write(0, 4*mib)
	add := []string{"rmr-nbd", "member", "add", "vol", nodes[2].Addr(), "--witness"}
	upgrade := func(n *rig.Stord) {
		n.Stop()
		n.Host = h
		n.Start()
		p.AwaitState("healthy")
	}

	h.Expect(1, `its gateway, rmr-nbd on .* is too old for a witness`, add...)
	h.Run("rmr-nbd", "status", "vol", "--local")
	p.Gateway.Stop()
	p.Host = h
	p.Serve()
	upgrade(nodes[0])
	h.Expect(1, `member 2 .*too old`, add...)
	upgrade(nodes[1])
	h.Expect(1, nodes[2].Addr()+`.*too old`, add...)
	upgrade(nodes[2])

	l := startLoad(im, 4*mib)
	h.Expect(0, "member 3 is added as the witness", add...)
	p.Await("the witness is normal", func(s rig.PoolStatus) bool { return s.State == "healthy" && s.Member(3).Witness })
	h.Run("rmr-nbd", "member", "remove", "vol", "3", "--yes")
	l.stop()

	p.Gateway.Stop()
	p.Host = h.With(old)
	p.Serve()
	im.checkCopies()
}
