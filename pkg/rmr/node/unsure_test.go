package node

import (
	"bytes"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// leaveAWriteInFlight returns a pool whose gateway has gone before it retired its last write.
func (c *cluster) leaveAWriteInFlight() *pool {
	p := c.newPool("vol", 16*testChunk)
	p.fill(1)
	p.fill(2)
	p.assemble(1, false)
	c.must(p.write(1, 0, string(blockOf("a"))))
	c.must(p.write(2, 0, string(blockOf("a"))))
	p.view.Alternates = wire.One(2)
	return p
}

// crashMidWrite returns a pool whose member 1 has been killed with a sum that it had not saved.
func (c *cluster) crashMidWrite() *pool {
	p := c.leaveAWriteInFlight()
	p.crash(1)
	return p
}

func (p *pool) crash(id int) {
	p.disk(id).medium.Kill()
	n := p.c.hosts[id].node
	_ = n.Detach(p.shape.Name, true) // its disk is gone
	p.disk(id).reopen()
	p.c.must(n.Attach(p.shape.Name, p.disk(id)))
}

func TestASlowAlternateIsHeard(t *testing.T) {
	withCluster(t, func(c *cluster) {
		p := c.crashMidWrite()
		want := p.stored(2)
		p.disk(1).medium.Poke([]byte("rot"), store.DataOffset+store.SumBlock)
		awake := c.rt.Now().Add(4 * time.Second)
		p.disk(2).hook = func(op simdisk.Op, _ int64) error {
			if wait := awake.Sub(c.rt.Now()); op == simdisk.OpRead && wait > 0 {
				c.rt.Sleep(wait)
			}
			return nil
		}
		p.assemble(1, false)
		c.must(p.poll(2))
		c.rt.Sleep(20 * time.Second)
		p.expectSynced(2)
		if !bytes.Equal(p.stored(2), want) {
			t.Error("the source's damage has replaced the good copy")
		}
	})
}

func TestAnAlternateThatCannotBeAskedIsGivenUp(t *testing.T) {
	withCluster(t, func(c *cluster) {
		p := c.crashMidWrite()
		p.view.Members[2].Addr = "mem://nowhere:1"
		p.assemble(1, false)
		c.must(p.poll(2))
		c.rt.Sleep(time.Minute)
		p.expectSynced(2)
	})
}

// Member 2 has the only good copy. It must not give that up for a write which member 1 refuses,
// since member 1 cannot undo the write, and is the source again in the next assembly.
func TestAFullSourceDoesNotLoseTheBlockThatItCannotMend(t *testing.T) {
	const off = store.SumBlock
	withCluster(t, func(c *cluster) {
		p := c.leaveAWriteInFlight()
		want := p.stored(2)
		p.disk(1).medium.Poke([]byte("rot"), store.DataOffset+off)
		p.disk(1).hook = func(op simdisk.Op, at int64) error {
			if (op == simdisk.OpReserve || op == simdisk.OpTry) && at == store.DataOffset+off {
				return syscall.ENOSPC
			}
			return nil
		}
		p.assemble(1, false)
		c.must(p.poll(2))
		c.rt.Sleep(5 * time.Second)
		c.refused(p.write(1, off, string(blockOf("b"))), "no space")
		c.refused(p.write(2, off, string(blockOf("b"))), "member 1 has no space to mend a bad block; free some")

		// Member 2 is an alternate no longer, and still has the only good copy.
		p.view.Alternates = 0
		p.view.Current = wire.One(2)
		p.assemble(1, false)
		c.must(p.poll(2))
		c.refused(p.write(2, off, string(blockOf("b"))), "no space")

		p.disk(1).hook = nil
		p.view.Alternates = 0
		p.assemble(1, false)
		c.must(p.poll(2))
		c.rt.Sleep(5 * time.Second)
		p.expectSynced(2)
		if !bytes.Equal(p.stored(1), want) {
			t.Error("the block is lost")
		}
	})
}

// The block holds a write that has reached only member 1, and its sum is lost in the crash.
func TestAFullSourceRaisesNoFalseAlarmAfterACrash(t *testing.T) {
	const off = store.SumBlock
	withCluster(t, func(c *cluster) {
		p := c.crashMidWrite()
		p.disk(1).medium.Poke(blockOf("n"), store.DataOffset+off)
		want := p.stored(1)
		p.disk(1).hook = func(op simdisk.Op, at int64) error {
			if (op == simdisk.OpReserve || op == simdisk.OpTry) && at == store.DataOffset+off {
				return syscall.ENOSPC
			}
			return nil
		}
		p.assemble(1, false)
		c.must(p.poll(2))
		c.rt.Sleep(5 * time.Second)
		p.expectSynced(2)
		if !bytes.Equal(p.stored(2), want) {
			t.Error("the copies differ")
		}
	})
}

// The disk takes one copy of the page that records a bad block, and refuses the other.
func TestAHalfRecordedBadBlockDoesNotSpoilALaterWrite(t *testing.T) {
	const off = store.SumBlock
	withCluster(t, func(c *cluster) {
		p := c.leaveAWriteInFlight()
		p.disk(1).medium.Poke([]byte("rot"), store.DataOffset+off)
		pageWrites := 0
		p.disk(1).hook = func(op simdisk.Op, at int64) error {
			if op != simdisk.OpWriteDurable || at < store.DataOffset+p.shape.Size {
				return nil
			}
			pageWrites++
			if pageWrites == 2 {
				return syscall.ENOSPC
			}
			return nil
		}
		part := string(blockOf("b")[:512])
		c.must(p.write(1, off, part))
		c.must(p.write(2, off, part))
		want := p.stored(2)

		p.crash(1)
		p.view.Alternates = 0
		p.assemble(1, false)
		got := make([]byte, store.SumBlock)
		c.must(p.call(1, &link.Call{Header: wire.Header{Op: wire.OpRead, Offset: off, Length: store.SumBlock}, Into: got}))
		if !bytes.Equal(got, want[off:][:store.SumBlock]) {
			t.Error("the block has changed")
		}
	})
}
