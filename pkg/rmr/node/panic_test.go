package node

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const planted = "planted in the disk"

// plant has one kind of call panic. The disk finishes nothing at once, unless that is the kind.
func (d *testDisk) plant(call string) {
	d.other = func(method string) {
		if method == call {
			panic(planted)
		}
	}
	d.hook = func(op simdisk.Op, _ int64) error {
		d.other(op.String())
		if op == simdisk.OpTry {
			return syscall.EAGAIN
		}
		return nil
	}
}

func (p *pool) data(op wire.Op) error {
	p.count++
	h := wire.Header{Op: op, Count: p.count, Length: 512}
	return p.call(1, &link.Call{Header: h, Into: make([]byte, wire.MaxData)})
}

// expectHalted checks all that follows a panic, up to a new start.
func (p *pool) expectHalted(id int) {
	c := p.c
	c.Helper()
	d := p.disk(id)
	d.other = func(string) {}
	d.hook = func(op simdisk.Op, _ int64) error {
		c.Errorf("%v on the disk of a halted store", op)
		return nil
	}
	if info := p.info(id); info.Joined || !strings.Contains(info.Problem, planted) {
		c.Errorf("its status is %+v", info)
	}
	if log := c.log.String(); !strings.Contains(log, planted) || !strings.Contains(log, "panic_test.go") {
		c.Errorf("the log lacks the cause or the stack: %s", log)
	}
	c.refused(p.write(id, 0, "more"), planted)
	c.refused(p.poll(id), planted)
	c.refused(p.control(id, wire.OpProbe, &wire.Probe{Name: p.shape.Name}, nil), planted)
	c.refused(p.control(id, wire.OpJoinBegin, &wire.Join{Token: 9, Size: p.view.Size}, nil), planted)
	c.refused(p.control(id, wire.OpDelete, &wire.Delete{}, nil), planted)
	c.rt.Sleep(3 * settleEvery)
	c.must(c.hosts[id].node.Detach(p.shape.Name, true))

	d.hook = nil
	d.reopen()
	c.must(c.hosts[id].node.Attach(p.shape.Name, d))
	p.serveAlone(id)
	c.must(p.write(id, 0, "anew"))
}

func TestAPanicInARequestHaltsOnlyItsStore(t *testing.T) {
	write := func(p *pool) error { return p.write(1, 0, "next") }
	wholeBlock := func(p *pool) error { return p.write(1, 0, strings.Repeat("x", store.SumBlock)) }
	for name, test := range map[string]struct {
		call    string
		request func(p *pool) error
	}{
		"a write from the cache": {simdisk.OpTry.String(), wholeBlock},
		"a write for the queue":  {"StartWriteAt", wholeBlock},
		"a block that waits":     {simdisk.OpWrite.String(), wholeBlock},
		"a write that waits":     {simdisk.OpWrite.String(), write},
		"a write's intent":       {simdisk.OpWriteDurable.String(), func(p *pool) error { return p.write(1, testSize-4, "last") }},
		"a read":                 {simdisk.OpRead.String(), func(p *pool) error { return p.data(wire.OpRead) }},
		"a zeroing":              {simdisk.OpZero.String(), func(p *pool) error { return p.data(wire.OpZero) }},
		"a flush":                {simdisk.OpSync.String(), func(p *pool) error { return p.data(wire.OpFlush) }},
		"a poll":                 {"Progress", func(p *pool) error { return p.poll(1) }},
		"a question for room":    {"Room", func(p *pool) error { return p.control(1, wire.OpRoom, &wire.RoomQuery{Name: "vol"}, nil) }},
		"the flush within a growth": {simdisk.OpSync.String(), func(p *pool) error {
			return p.control(1, wire.OpGrow, &wire.Grow{Size: 2 * testSize}, nil)
		}},
		"an install": {simdisk.OpWriteDurable.String(), func(p *pool) error {
			p.view.ID.Seq++
			return p.install(1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withForgivingCluster(t, func(c *cluster) {
				p, neighbour := c.newPool("vol", testSize), c.newPool("neighbour", testSize)
				p.serveAlone(1)
				neighbour.serveAlone(1)
				c.must(p.write(1, 0, "good"))
				p.disk(1).plant(test.call)
				c.refused(test.request(p), planted)
				c.must(neighbour.write(1, 0, "fine"))
				p.expectHalted(1)
			})
		})
	}
}

func TestAPanicInTheBackgroundHaltsItsStore(t *testing.T) {
	for name, call := range map[string]simdisk.Op{"a fetch": simdisk.OpWrite, "a checkpoint": simdisk.OpSync} {
		t.Run(name, func(t *testing.T) {
			withForgivingCluster(t, func(c *cluster) {
				p := c.newPool("vol", testSize)
				p.fill(1)
				p.assemble(1, true)
				p.disk(2).plant(call.String())
				c.must(p.poll(2))
				c.rt.Sleep(2 * time.Second)
				p.expectHalted(2)
			})
		})
	}
	t.Run("settling", func(t *testing.T) {
		withForgivingCluster(t, func(c *cluster) {
			p := c.newPool("vol", testSize)
			p.serveAlone(1)
			c.must(p.write(1, 0, "good"))
			p.disk(1).plant(simdisk.OpWriteDurable.String())
			c.rt.Sleep(2 * settleEvery)
			p.expectHalted(1)
		})
	})
}

func TestWorkUnderWayIsNotAcknowledgedAfterAPanic(t *testing.T) {
	for _, queues := range []bool{false, true} {
		withForgivingCluster(t, func(c *cluster) {
			p := c.newPool("vol", testSize)
			p.serveAlone(1)
			c.must(p.write(1, 0, "good"))
			p.disk(1).queues = queues
			p.disk(1).hook = func(op simdisk.Op, _ int64) error {
				switch op {
				case simdisk.OpTry:
					return syscall.EAGAIN
				case simdisk.OpWrite:
					c.rt.Sleep(2 * time.Second)
				case simdisk.OpSync:
					c.rt.Sleep(time.Second)
					panic(planted)
				}
				return nil
			}
			var slowWrite, secondFlush error
			c.rt.Go(func() { slowWrite = p.write(1, 0, strings.Repeat("slow", store.SumBlock/4)) })
			c.rt.Go(func() { secondFlush = p.data(wire.OpFlush) })
			c.refused(p.data(wire.OpFlush), planted)
			c.rt.Sleep(2 * time.Second)
			c.refused(slowWrite, planted)
			c.refused(secondFlush, planted)
			p.expectHalted(1)
		})
	}
}

func TestAPanicWhileAFailureIsRecordedLeavesItToTheGateway(t *testing.T) {
	withForgivingCluster(t, func(c *cluster) {
		p := c.newPool("vol", testSize)
		p.serveAlone(1)
		c.must(p.write(1, 0, "good"))
		p.disk(1).hook = func(op simdisk.Op, _ int64) error {
			if op == simdisk.OpWriteDurable {
				panic(planted)
			}
			return syscall.EIO
		}
		err := p.data(wire.OpFlush)
		c.refused(err, planted)
		if wire.CodeOf(err) != wire.WriteFailed {
			c.Errorf("the outcome is %d", wire.CodeOf(err))
		}
	})
}

func TestAPanicFailsAnAttachACreateOrAClose(t *testing.T) {
	withForgivingCluster(t, func(c *cluster) {
		n := c.hosts[1].node
		unmade := c.planPool("unmade", testSize)
		unmade.disk(1).plant(simdisk.OpReserve.String())
		c.refused(unmade.create(1), planted)

		unread := newTestDisk(c.rt)
		c.must(Label(unread, "unread"))
		unread.plant(simdisk.OpRead.String())
		c.refused(n.Attach("unread", unread), planted)

		var pools []*pool
		for _, name := range []string{"unflushed", "unclosed", "healthy"} {
			p := c.newPool(name, testSize)
			p.serveAlone(1)
			c.must(p.write(1, 0, "good"))
			pools = append(pools, p)
		}
		pools[0].disk(1).plant(simdisk.OpSync.String())
		pools[1].disk(1).plant("Close")
		err := n.Close()
		c.refused(err, "pool unflushed: internal error, "+planted)
		c.refused(err, "pool unclosed: internal error, "+planted)
		s, err := store.Open(pools[2].disk(1).medium.Open(nil))
		c.must(err)
		if s.Map(intentMap).Count() != 0 {
			c.Error("the healthy store was not stopped in order")
		}
	})
}

func TestAnIllegalMoveIsCaught(t *testing.T) {
	move := func(from, to standing) (err error) {
		defer invariant.Catch(nil, func(f *invariant.Failure) { err = f })
		from.moveTo(to)
		return nil
	}
	// No way leads to serving but through a join, and none out of a failure but healing.
	for _, illegal := range [][2]standing{{unjoined, synced}, {joining, syncing}, {failed, joining}, {failed, synced}, {stopped, unjoined}, {halted, unjoined}} {
		if err := move(illegal[0], illegal[1]); !errors.Is(err, invariant.ErrBroken) {
			t.Errorf("from %v to %v: %v", illegal[0], illegal[1], err)
		}
	}
	for from := unjoined; from < halted; from++ {
		if err := move(from, halted); err != nil {
			t.Error(err)
		}
	}
}
