package node

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// withReadOnlyKey gives the test a pool that member 1 serves with some data in it, and a way
// to call that member with the read-only key.
func withReadOnlyKey(t *testing.T, test func(p *pool, call func(*link.Call) error)) {
	c := &cluster{T: t}
	fullPath, lookPath := filepath.Join(t.TempDir(), "full"), filepath.Join(t.TempDir(), "look")
	c.must(rtrs.GenerateKey(fullPath))
	full, err := rtrs.LoadKeyring(fullPath)
	c.must(err)
	c.must(rtrs.GenerateReadOnlyKey(lookPath, full))
	look, err := rtrs.LoadKeyring(lookPath)
	c.must(err)

	runCluster(t, full, sched.OrSystem, func(c *cluster) {
		endpoint := rtrs.NewEndpoint(rtrs.Config{Runtime: c.rt, Mem: c.net.Host("visitor"), Keys: look, Name: "visitor"})
		defer endpoint.Close()
		dialer := link.Dialer{Endpoint: endpoint, Runtime: c.rt}
		l, err := dialer.Get(c.hosts[1].addr)
		c.must(err)
		p := c.newPool("vol", 4*testChunk)
		p.serveAlone(1)
		c.must(p.write(1, 0, "secret"))
		test(p, func(call *link.Call) error {
			c.mon.Lock()
			defer c.mon.Unlock()
			call.Store = p.view.Members[1].Store
			call.View = p.view.ID
			call.Timeout = time.Minute
			return l.Do(&c.mon, call)
		})
	})
}

func controlCall(op wire.Op, body, answer wire.Message) *link.Call {
	return &link.Call{Header: wire.Header{Op: op}, Body: body, Answer: answer}
}

// It tries every code, so that it covers the operations that are added later.
func TestAReadOnlyKeyIsRefusedAllButLooking(t *testing.T) {
	withReadOnlyKey(t, func(p *pool, call func(*link.Call) error) {
		var report wire.Report
		var reach wire.Reach
		var page wire.ListPage
		var room wire.Room
		allowed := []*link.Call{
			controlCall(wire.OpProbe, &wire.Probe{Name: "vol"}, &report), controlCall(wire.OpReach, &wire.Reach{Peers: wire.One(2)}, &reach),
			controlCall(wire.OpList, &wire.ListQuery{}, &page), controlCall(wire.OpRoom, &wire.RoomQuery{Name: "vol"}, &room),
		}
		for _, question := range allowed {
			p.c.must(call(question))
		}
		if !report.Joined || !reach.Peers.Has(2) || len(page.Stores) != 1 || room.Sector == 0 {
			t.Errorf("it has seen %+v, %+v, %+v and %+v", report, reach, page, room)
		}

		before := p.report(1)
		for code := range 256 {
			op := wire.Op(code)
			if slices.ContainsFunc(allowed, func(question *link.Call) bool { return question.Op == op }) {
				continue
			}
			attempt := &link.Call{
				Header: wire.Header{Op: op, Count: 9, Length: 6}, Body: &wire.Grant{Gateway: 1, Takeover: true},
				Data: []byte("change"), Into: make([]byte, wire.MaxData),
			}
			err := call(attempt)
			if err == nil || err.Error() != errReadOnlyKey.Error() || bytes.Contains(attempt.Into, []byte("secret")) {
				t.Errorf("operation %d: %v", op, err)
			}
		}
		after := p.report(1)
		if after.State != before.State || after.Token != before.Token || after.Holder == "" || !bytes.HasPrefix(p.stored(1), []byte("secret")) {
			t.Errorf("the member was %+v, and is %+v", before, after)
		}
	})
}

func TestAReadOnlyKeyNamesNoAddressToDial(t *testing.T) {
	withReadOnlyKey(t, func(p *pool, call func(*link.Call) error) {
		elsewhere := p.view.Members
		elsewhere[2].Addr = "mem://elsewhere:1"
		p.c.refused(call(controlCall(wire.OpReach, &wire.Reach{Peers: wire.One(2), Token: p.report(1).Token, Members: elsewhere}, nil)), "read-only")
		var answer wire.Reach
		p.c.must(call(controlCall(wire.OpReach, &wire.Reach{Peers: wire.One(2), Members: elsewhere}, &answer)))
		if !answer.Peers.Has(2) {
			t.Errorf("it has not tried the recorded address: %q", answer.Problems)
		}
	})
}

func TestAReadOnlyProbeLeavesTheHoldAlone(t *testing.T) {
	withReadOnlyKey(t, func(p *pool, call func(*link.Call) error) {
		before := p.report(1)
		probeAsHolder := func() (report wire.Report) {
			p.c.must(call(controlCall(wire.OpProbe, &wire.Probe{Name: "vol", Gateway: before.State.View.Gateway}, &report)))
			return report
		}
		if got := probeAsHolder(); got.Holder == "" || got.Holder != before.Holder || got.Beats != before.Beats {
			t.Errorf("the holder was %q with %d beats, and is %q with %d", before.Holder, before.Beats, got.Holder, got.Beats)
		}
		for range holdFor/time.Second + 1 {
			p.c.mon.Lock()
			p.c.mon.Within(time.Second, func() bool { return false })
			p.c.mon.Unlock()
			probeAsHolder()
		}
		if holder := p.report(1).Holder; holder != "" {
			t.Errorf("the hold has not lapsed: %q has it", holder)
		}
	})
}
