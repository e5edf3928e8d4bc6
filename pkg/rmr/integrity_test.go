package rmr_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
)

// rotEachChunk spoils 32 blocks of a pool of poolSize.
func (h *host) rotEachChunk() {
	for off := int64(0); off < poolSize; off += chunk {
		h.rot(off + 3*block + sector)
	}
}

// serveRecent is serveFull with a gateway that the test can kill. The intent is still set.
func (c *cluster) serveRecent() (gateway, *rmr.Pool, []byte) {
	c.create(0)
	g := c.gateway()
	p := c.open(g, rmr.PoolConfig{})
	c.await(p, rmr.Healthy)
	model := pattern(1, poolSize)
	c.write(p, model, 0)
	c.must(p.Flush())
	return g, p, model
}

func TestAClientNeverSeesOneMembersRot(t *testing.T) {
	eachOfThree(t, func(c *cluster, h *host) {
		p, model := c.serveFull(poolSize)
		view := p.Status().View
		h.rotEachChunk()
		for range 6 {
			c.expect(p, model, 0)
			c.expect(p, model[3*block+1:][:1000], 3*block+1)
		}
		if p.Status().View != view {
			c.Errorf("a member was dropped: %+v", p.Status())
		}
	})
}

func TestAGatewayCrashSpreadsNoRot(t *testing.T) {
	eachOfThree(t, func(c *cluster, h *host) {
		g, p, model := c.serveRecent()
		// Writes that are in flight leave their chunks to be copied from the source.
		for off := int64(0); off < poolSize; off += chunk {
			c.submit(p, rmr.Request{Op: rmr.OpWrite, Offset: off, Data: model[off:][:block]})
		}
		time.Sleep(150 * time.Microsecond)
		g.mem.Kill(false)
		h.rotEachChunk()
		p = c.openHealthy()
		c.expectStored(model, 0, c.hosts...)
		c.expect(p, model, 0)
	})
}

func TestAReplacementCopiesNoRot(t *testing.T) {
	eachOfThree(t, func(c *cluster, h *host) {
		p, model := c.serveFull(poolSize)
		idle()
		h.rotEachChunk()
		kept := slices.Clone(c.hosts)
		replaced := (slices.Index(kept, h) + 2) % 3
		kept[replaced] = c.addHost(simdisk.Options{})
		kept[replaced].start()
		c.must(p.ReplaceMember(ctx, replaced+1, kept[replaced].paths()))
		c.await(p, rmr.Healthy)
		c.expectStored(model, 0, kept[replaced])
		result, err := p.Scrub(ctx, rmr.ScrubConfig{Repair: true})
		c.must(err)
		if result.Unrepaired != 0 {
			c.Errorf("%+v", result)
		}
		c.expectStored(model, 0, kept...)
	})
}

func TestTwoBadCopiesDoNotOutvoteTheGoodOne(t *testing.T) {
	eachOfThree(t, func(c *cluster, good *host) {
		p, model := c.serveFull(poolSize)
		want := rmr.Difference{Offset: block, Length: block, Majority: true, Repaired: true}
		for i, h := range c.hosts {
			if h != good {
				h.rot(block)
				want.Members = append(want.Members, i+1)
			}
		}
		c.scrub(p, rmr.ScrubConfig{Repair: true, Trust: want.Members[0]}, want)
		c.expectStored(model, 0, c.hosts...)
	})
}

func TestTwoMembersNeedNoTrust(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, model := c.serveFull(poolSize)
		c.hosts[0].rot(0)
		c.hosts[1].rot(chunk)
		first := rmr.Difference{Length: block, Members: []int{1}, Majority: true}
		second := rmr.Difference{Offset: chunk, Length: block, Members: []int{2}, Majority: true}
		c.scrub(p, rmr.ScrubConfig{}, first, second)
		if bytes.Equal(c.hosts[0].peek(0, block), model[:block]) {
			c.Error("a scrub without repair has changed the data")
		}
		first.Repaired = true
		second.Repaired = true
		c.scrub(p, rmr.ScrubConfig{Repair: true}, first, second)
		c.expectStored(model, 0, c.hosts...)
		for _, m := range polled(p).Members {
			if m.BadBlocks != 1 || m.MendedBlocks != 1 || !m.Checksums || m.FailingDisk {
				c.Errorf("%+v", m)
			}
		}
	})
}

func TestOneMemberFindsItsDamage(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		p, model := c.serveFull(poolSize)
		c.hosts[0].rot(block + sector)
		c.scrub(p, rmr.ScrubConfig{Repair: true, Trust: 1}, rmr.Difference{Offset: block, Length: block, Members: []int{1}, Unreadable: true})
		c.expectBadOffsets(p, block)
		c.expectEIO(p, block, sector)
		c.expect(p, model[:block], 0)
		c.expect(p, model[2*block:], 2*block)
		c.write(p, model[block:][:block], block)
		c.expect(p, model, 0)
		c.expectBadOffsets(p)
	})
}

func TestABlockThatIsBadEverywhereStaysBadUntilItIsOverwritten(t *testing.T) {
	const bad = chunk + 2*block
	withCluster(t, 3, func(c *cluster) {
		p, model := c.serveFull(poolSize)
		for _, h := range c.hosts {
			h.rot(bad)
		}
		staysBad := func() {
			c.Helper()
			c.expectEIO(p, bad, block)
			c.expectBadOffsets(p, bad)
			c.expect(p, model[:bad], 0)
			c.expect(p, model[bad+block:], bad+block)
		}
		staysBad()

		c.hosts[1].kill()
		copy(model[bad-block:], pattern(2, block))
		c.write(p, model[bad-block:bad], bad-block)
		c.hosts[1].start()
		c.await(p, rmr.Healthy)
		staysBad()

		spare := c.addHost(simdisk.Options{})
		spare.start()
		c.must(p.ReplaceMember(ctx, 1, spare.paths()))
		c.await(p, rmr.Healthy)
		c.hosts[0].stop()
		c.hosts = c.hosts[1:]
		staysBad()

		p = c.restartAll(p)
		staysBad()

		g := c.gateway()
		c.must(p.Close())
		p = c.open(g, rmr.PoolConfig{})
		c.write(p, model[bad-block:bad], bad-block) // so that the region's sums are stale
		c.must(p.Flush())
		p = c.blackout(g, func() {})
		staysBad()

		c.write(p, model[bad:][:block], bad)
		c.expectBadOffsets(p)
		c.expect(p, model, 0)
		c.expectStored(model, 0, c.hosts...)
	})
}

// writeTwoSectors writes the start of the second block, with both writes in flight together.
func (c *cluster) writeTwoSectors(p *rmr.Pool, model []byte) error {
	const off = block
	copy(model[off:], pattern(7, 2*sector))
	first := c.submit(p, rmr.Request{Op: rmr.OpWrite, Offset: off, Data: model[off:][:sector]})
	second := c.submit(p, rmr.Request{Op: rmr.OpWrite, Offset: off + sector, Data: model[off+sector:][:sector]})
	return errors.Join(<-first, <-second)
}

func TestSmallWritesToABlockThatIsBadOnOneMember(t *testing.T) {
	eachOfThree(t, func(c *cluster, h *host) {
		p, model := c.serveFull(poolSize)
		h.rot(block + 7*sector)
		c.must(c.writeTwoSectors(p, model))
		c.expect(p, model, 0)
		time.Sleep(time.Second)
		c.await(p, rmr.Healthy)
		c.expectStored(model, 0, c.hosts...)
		c.scrub(p, rmr.ScrubConfig{})
	})
}

func TestSmallWritesDoNotBlessABlockThatIsBadEverywhere(t *testing.T) {
	for name, tc := range map[string]struct {
		members int
		known   bool
	}{
		"one member":              {1, false},
		"three that know":         {3, true},
		"three that have no idea": {3, false},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, tc.members, func(c *cluster) {
				p, model := c.serveFull(poolSize)
				old := bytes.Clone(model[block:][:block])
				for _, h := range c.hosts {
					h.rot(block + 7*sector)
				}
				if tc.known {
					c.expectEIO(p, block, block)
				}
				c.must(c.writeTwoSectors(p, model))
				c.expectEIO(p, block+7*sector, sector)
				c.await(p, rmr.Healthy)

				// The block from before the writes must not count as a good copy either.
				c.hosts[0].medium.Poke(old, dataOffset+block)
				c.expectEIO(p, block, block)
				c.write(p, model[block:][:block], block)
				c.expect(p, model, 0)
			})
		})
	}
}

// The members find the block bad at different times, so the quicker ones cannot confirm it.
func TestASmallWriteThatFindsABlockBadEverywhereStopsNothingElse(t *testing.T) {
	eachOfThree(t, func(c *cluster, slow *host) {
		p, model := c.serveFull(poolSize)
		for _, h := range c.hosts {
			h.rot(block + 7*sector)
		}
		slow.setHook(func(op simdisk.Op, _, _ int64) error {
			if op == simdisk.OpSync {
				time.Sleep(20 * time.Millisecond)
			}
			return nil
		})
		start := time.Now()
		c.must(c.writeTwoSectors(p, model))
		c.write(p, model[:block], 0)
		if took := time.Since(start); took > 5*time.Second {
			c.Errorf("the writes took %v", took)
		}
		c.await(p, rmr.Healthy)
		c.expectEIO(p, block, block)
		c.expect(p, model[2*block:], 2*block)
	})
}

func TestSmallWritesToOneBlockKeepItsSum(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, model := c.serveFull(poolSize)
		for _, h := range c.hosts {
			h.setHook(func(op simdisk.Op, _, _ int64) error {
				if op == simdisk.OpWrite {
					time.Sleep(time.Millisecond) // between reading the block and changing it
				}
				return nil
			})
		}
		c.must(c.writeTwoSectors(p, model))
		c.expect(p, model, 0)
		c.expectNoBadBlocks(p)
	})
}

func TestARottenPageOfTheTable(t *testing.T) {
	junk := pattern(9, store.PageCopySize)
	// spoil restarts the pool with some copies of the first host's first page spoiled.
	spoil := func(c *cluster, p *rmr.Pool, copies ...int) *rmr.Pool {
		c.must(p.Close())
		h := c.hosts[0]
		h.stop()
		for _, which := range copies {
			h.medium.Poke(junk, h.table().CopyOffset(0, which))
		}
		h.start()
		return c.openHealthy()
	}
	t.Run("each copy in turn", func(t *testing.T) {
		withCluster(t, 1, func(c *cluster) {
			p, model := c.serveFull(poolSize)
			for which := range 2 {
				p = spoil(c, p, which)
				c.hosts[0].rot(block)
				c.expectEIO(p, block, block)
				c.expect(p, model[2*block:], 2*block)
				c.write(p, model[block:][:block], block)
			}
		})
	})
	t.Run("both copies, and a block", func(t *testing.T) {
		withCluster(t, 2, func(c *cluster) {
			p, model := c.serveFull(poolSize)
			p = spoil(c, p, 0, 1)
			c.hosts[0].rot(block)
			c.scrub(p, rmr.ScrubConfig{Repair: true}, rmr.Difference{Offset: block, Length: block, Members: []int{1}, Majority: true, Repaired: true})
			c.expectStored(model, 0, c.hosts...)
			c.expect(p, model, 0)
			c.expectChecked(p, model, 5*chunk)
		})
	})
	t.Run("both copies, where the others know a block to be bad", func(t *testing.T) {
		withCluster(t, 2, func(c *cluster) {
			p, _ := c.serveFull(poolSize)
			for _, h := range c.hosts {
				h.rot(block)
			}
			c.expectEIO(p, block, block)
			c.expectEIO(spoil(c, p, 0, 1), block, block)
		})
	})
	t.Run("both copies unreadable", func(t *testing.T) {
		withCluster(t, 2, func(c *cluster) {
			p, model := c.serveFull(poolSize)
			p = c.restartAll(p)
			h := c.hosts[0]
			h.medium.SetBad(h.table().Offset, store.PageSize)
			c.expect(p, model, 0)
			c.write(p, model[:block], 0)
			c.await(p, rmr.Healthy)
			p = c.restartAll(p)
			c.expectNoBadBlocks(p)
			c.expectChecked(p, model, 5*chunk)
		})
	})
	t.Run("both copies on the only member", func(t *testing.T) {
		withCluster(t, 1, func(c *cluster) {
			p, model := c.serveFull(poolSize)
			p = spoil(c, p, 0, 1)
			c.expect(p, model, 0)
			c.expectChecked(p, model, 5*chunk)
		})
	})
}

func TestAHoleWhereDataBelongsIsALostWrite(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, model := c.serveFull(poolSize)
		idle()
		c.must(c.hosts[0].medium.Open(nil).Zero(dataOffset, 2*mib, true))
		for range 4 {
			if _, hole, err := p.Extent(0, poolSize); hole || err != nil {
				c.Fatalf("a hole: %v, %v", hole, err)
			}
		}
		spare := c.addHost(simdisk.Options{})
		spare.start()
		_, err := p.AddMember(ctx, spare.paths())
		c.must(err)
		c.await(p, rmr.Healthy)
		c.expectStored(model, 0, spare)
		_, err = p.Scrub(ctx, rmr.ScrubConfig{Repair: true})
		c.must(err)
		c.expectStored(model, 0, c.hosts...)
	})
}

func TestDataWhereAHoleBelongsIsAStrayWrite(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		p := c.serve(0)
		c.hosts[0].rot(chunk)
		c.expectEIO(p, chunk, block)
		c.must(p.Zero(chunk, block))
		c.expect(p, make([]byte, poolSize), 0)
	})
}

func TestTrimmingAndZeroingKeepTheSums(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, model := c.serveFull(3 * poolSize)
		for _, r := range []rmr.Request{
			{Op: rmr.OpTrim, Offset: 3 * mib, Length: 5 * mib}, // a whole page of the table, and parts of two
			{Op: rmr.OpZero, Offset: sector, Length: sector},
			{Op: rmr.OpZero, Offset: block + sector, Length: 3 * block},
			{Op: rmr.OpZero, Offset: chunk - sector, Length: chunk, NoHole: true},
		} {
			c.must(<-c.submit(p, r))
			clear(model[r.Offset:][:r.Length])
		}
		c.expect(p, model, 0)
		p = c.restartAll(p)
		c.expect(p, model, 0)
		c.expectNoBadBlocks(p)
		c.expectChecked(p, model, 0)
		c.expectChecked(p, model, 4*mib)
	})
}

func TestGrowthKeepsTheSums(t *testing.T) {
	const size = poolSize + sector // so that the last block grows too
	withCluster(t, 2, func(c *cluster) {
		p, model := c.serveFull(size)
		before := c.hosts[0].table()
		for _, next := range []int{size + sector, 3 * poolSize} {
			c.must(p.Grow(ctx, int64(next)))
			model = append(model, make([]byte, next-len(model))...)
			c.expect(p, model, 0)
		}
		if c.hosts[0].table() == before {
			c.Fatal("the table has not moved")
		}
		p = c.restartAll(p)
		c.expectNoBadBlocks(p)
		for _, off := range []int64{0, poolSize, 3*poolSize - block} {
			c.expectChecked(p, model, off)
		}
	})
}

func TestStoresStayThin(t *testing.T) {
	const size, writes = 1 << 40, 8
	withCluster(t, 2, func(c *cluster) {
		c.createSized(size)
		p := c.openHealthy()
		medium := c.hosts[0].medium
		empty := medium.Used()
		if table := c.hosts[0].table().Size(); empty > table/100 {
			c.Fatalf("an empty store takes %d bytes, and its table has %d", empty, table)
		}
		for i := range int64(writes) {
			c.expect(p, make([]byte, block), i*size/writes+size/16)
			c.write(p, pattern(1, block), i*size/writes)
		}
		c.scrub(p, rmr.ScrubConfig{})
		idle()
		if grown := medium.Used() - empty; grown != writes*(block+store.PageSize) {
			c.Errorf("%d blocks take %d bytes", writes, grown)
		}
		for i := range int64(writes) {
			c.must(<-c.submit(p, rmr.Request{Op: rmr.OpTrim, Offset: i * size / writes, Length: 8 * mib}))
		}
		idle()
		if left := medium.Used() - empty; left != 0 {
			c.Errorf("%d bytes are left after trimming", left)
		}
	})
}

func TestABlackoutRaisesNoFalseAlarm(t *testing.T) {
	for members := 1; members <= 3; members++ {
		withCluster(t, members, func(c *cluster) {
			g, _, model := c.serveRecent()
			p := c.blackout(g, func() {})
			c.expect(p, model, 0)
			c.expectNoBadBlocks(p)
			c.expectChecked(p, model, chunk)
		})
	}
}

func TestABlackoutBlessesNoRot(t *testing.T) {
	t.Run("in blocks whose sums were lost", func(t *testing.T) {
		eachOfThree(t, func(c *cluster, h *host) {
			g, _, model := c.serveRecent()
			p := c.blackout(g, h.rotEachChunk)
			c.expect(p, model, 0)
			c.expectStored(model, 0, c.hosts...)
		})
	})
	t.Run("on two members, beside such blocks", func(t *testing.T) {
		eachOfThree(t, func(c *cluster, good *host) {
			g, p, model := c.serveRecent()
			idle()
			for off := int64(0); off < poolSize; off += chunk {
				copy(model[off:], pattern(2, block))
				c.write(p, model[off:][:block], off)
			}
			c.must(p.Flush())
			p = c.blackout(g, func() {
				for _, h := range c.hosts {
					if h != good {
						h.rotEachChunk()
					}
				}
			})
			c.expect(p, model, 0)
			c.expectStored(model, 0, c.hosts...)
		})
	})
}

func TestAMemberThatKeepsFindingBadBlocksIsNamed(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, _ := c.serveFull(poolSize)
		c.hosts[1].rotEachChunk()
		_, err := p.Scrub(ctx, rmr.ScrubConfig{Repair: true})
		c.must(err)
		s := polled(p)
		if m := s.Members[1]; !m.FailingDisk || m.BadBlocks != 32 || m.MendedBlocks != 32 || !strings.Contains(m.Reason, "replace the member") {
			c.Errorf("%+v", m)
		}
		if m := s.Members[0]; m.FailingDisk || m.BadBlocks != 0 || m.Reason != "" {
			c.Errorf("%+v", m)
		}
		if info := c.hosts[1].node.Status()[0]; info.BadBlocks != 32 || info.MendedBlocks != 32 || len(info.BadOffsets) != 0 {
			c.Errorf("%+v", info)
		}
	})
}
