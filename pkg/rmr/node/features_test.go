package node

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

func TestAMembersHealthTellsOfItsDisk(t *testing.T) {
	withMember(t, func(b *bench) {
		var report wire.Report
		b.want(wire.OK, b.control(wire.OpProbe, 0, 0, &wire.Probe{Name: "vol"}, &report))
		if report.Can != wire.MemberFeatures || report.Health.SlowPunch || report.Health.SlowZero || report.Health.Broken {
			t.Errorf("with a disk that has no optional method: %+v", report)
		}
	})
	withCluster(t, func(c *cluster) {
		p := c.newPool("vol", testSize)
		p.disk(1).slowPunch = true
		p.disk(2).slowZero = true
		one, two := p.report(1).Health, p.report(2).Health
		if !one.SlowPunch || one.SlowZero || two.SlowPunch || !two.SlowZero {
			c.Errorf("got %+v and %+v", one, two)
		}

		p.serveAlone(1)
		p.disk(1).hook = func(simdisk.Op, int64) error { return syscall.EIO }
		c.refused(p.write(1, 0, "data"), "input/output error")
		if health := p.report(1).Health; !health.Broken || health.Problem == "" {
			c.Errorf("after a failure: %+v", health)
		}
		p.disk(1).hook = nil
		p.serveAlone(1)
		if health := p.report(1).Health; health.Broken {
			c.Errorf("after a join: %+v", health)
		}
	})
}

func TestAViewIsStoredWhole(t *testing.T) {
	withCluster(t, func(c *cluster) {
		p := c.newPool("vol", testSize)
		p.view.GatewayNeeds = "teleports"
		p.view.Unknown = "\x63\x03new"
		p.serveAlone(1)
		c.must(p.reattach(1))
		if got := p.report(1).State.View; got != p.view {
			c.Errorf("it holds %+v", got)
		}
	})
}

func TestNeedsKeepTheFirstReleaseAwayWhileTheyLast(t *testing.T) {
	withCluster(t, func(c *cluster) {
		p := c.newPool("vol", testSize)
		expect := func(lowest int, required uint64) {
			c.Helper()
			if r := p.report(1); r.MinVersion != lowest || r.MaxVersion != wire.NeedsVersion {
				c.Errorf("it speaks versions %d to %d", r.MinVersion, r.MaxVersion)
			}
			for _, superblock := range []int64{0, 512 << 10} {
				var field [8]byte
				p.disk(1).medium.Peek(field[:], superblock+16)
				if got := binary.LittleEndian.Uint64(field[:]); got != required {
					c.Errorf("the superblock at %d requires %#x", superblock, got)
				}
			}
		}
		expect(1, 0)
		p.view.MemberNeeds = wire.TellsRanges
		p.serveAlone(1)
		expect(wire.NeedsVersion, 1)
		c.must(p.control(1, wire.OpGrow, &wire.Grow{Size: 2 * testSize}, nil))
		expect(wire.NeedsVersion, 1)
		c.must(p.reattach(1))
		p.lead(1)
		expect(wire.NeedsVersion, 1)
		p.view.MemberNeeds = ""
		c.must(p.install(1))
		expect(1, 0)
	})
}

func TestAnUnknownNeedIsRefusedByName(t *testing.T) {
	const needs, named = wire.TellsRanges + ",teleports", "(teleports)"
	withCluster(t, func(c *cluster) {
		p := c.planPool("vol", testSize)
		c.must(p.create(1))
		p.view.MemberNeeds = needs
		c.refused(p.control(1, wire.OpConfirm, &p.view, nil), named)
		p.view.MemberNeeds = ""
		c.must(p.control(1, wire.OpConfirm, &p.view, nil))

		p.serveAlone(1)
		held := p.view
		p.view.ID.Seq++
		p.view.MemberNeeds = needs
		c.refused(p.install(1), named)
		if got := p.report(1).State.View; got != held {
			c.Errorf("it holds %+v", got)
		}

		n, d := c.hosts[1].node, p.disk(1)
		c.must(n.Detach("vol", true))
		d.reopen()
		s, err := store.Open(d)
		c.must(err)
		s.Require(store.ViewHasNeeds)
		c.must(s.PrepareState(wire.Encode(&wire.State{View: p.view}), 0).Write())
		d.hook = func(op simdisk.Op, _ int64) error {
			if op != simdisk.OpRead && op != simdisk.OpSync {
				c.Errorf("%v on a refused disk", op)
			}
			return nil
		}
		c.refused(n.Attach("vol", d), named)
		info, err := Inspect(d)
		c.must(err)
		if !strings.Contains(info.Problem, named) {
			c.Errorf("Inspect says %q", info.Problem)
		}
	})
}

func (c *cluster) room(pool string, chunkSize int) (room wire.Room, err error) {
	c.mon.Lock()
	defer c.mon.Unlock()
	query := &wire.RoomQuery{Name: pool, ChunkSize: chunkSize}
	err = c.hosts[1].link.Do(&c.mon, &link.Call{Header: wire.Header{Op: wire.OpRoom}, Body: query, Answer: &room, Timeout: time.Minute})
	return room, err
}

// smallDevice is the size of a device. fitsOnIt is that of the largest pool on it in format 1,
// which has 1 MiB before its data, and twelve blocks of maps after it.
const smallDevice, fitsOnIt = 8 << 20, 7<<20 - 12*4096

// withEachFormat runs a test whose first host makes stores of format 1, and then of format 2.
func withEachFormat(t *testing.T, test func(c *cluster, fits int64)) {
	t.Run("format 1", func(t *testing.T) {
		withCluster(t, func(c *cluster) {
			c.hosts[1].node.cfg.NoChecksums = true
			test(c, fitsOnIt)
		})
	})
	t.Run("format 2", func(t *testing.T) {
		withCluster(t, func(c *cluster) { test(c, fitsOnIt-2*store.PageSize) })
	})
}

func TestRoomIsToldWithAStoreALabelOrNeither(t *testing.T) {
	withEachFormat(t, func(c *cluster, fits int64) {
		expect := func(pool string, want wire.Room) {
			c.Helper()
			got, err := c.room(pool, testChunk)
			c.must(err)
			if got != want {
				c.Errorf("%s: got %+v, want %+v", pool, got, want)
			}
		}
		const device = smallDevice
		h := c.hosts[1]
		h.room = Room{Free: 5 << 30, Sector: 4096, PhysicalSector: 8192}
		expect("none", wire.Room{Free: 5 << 30, Sector: 4096, PhysicalSector: 8192})

		d := newTestDisk(c.rt)
		d.makeDevice(device)
		c.must(Label(d, "label"))
		c.must(h.node.Attach("label", d))
		expect("label", wire.Room{Free: device, Allocated: d.medium.Used(), Fixed: true, MaxSize: fits, Sector: 512, PhysicalSector: 4096})

		p := c.newPool("store", testSize)
		expect("store", wire.Room{Free: 77 << 30, Allocated: p.disk(1).medium.Used(), Sector: 512, PhysicalSector: 4096})

		_, err := c.room("../store", testChunk)
		c.refused(err, "pool name")
		_, err = c.room("store", 5000)
		c.refused(err, "chunk size")
	})
	withMember(t, func(b *bench) {
		var room wire.Room
		b.want(wire.OK, b.control(wire.OpRoom, 0, 0, &wire.RoomQuery{Name: "vol"}, &room))
		if room != (wire.Room{Free: unknownFree, Sector: 512}) {
			t.Errorf("with a disk that has no optional method: %+v", room)
		}
		b.want(wire.NoStore, b.control(wire.OpRoom, 0, 0, &wire.RoomQuery{Name: "other"}, nil))
	})
}

func TestADeviceThatIsTooSmallSaysWhatFits(t *testing.T) {
	withEachFormat(t, func(c *cluster, fits int64) {
		onDevice := func(name string, size int64) *pool {
			p := c.planPool(name, size)
			p.disk(1).makeDevice(smallDevice)
			return p
		}
		c.refused(onDevice("large", fits+4096).create(1), fmt.Sprintf("fits the device has %d bytes", fits))
		c.must(onDevice("exact", fits).create(1))

		// The maps of the second cannot move, since the new place would overlap the old.
		for size, limit := range map[int64]int64{testSize: fits, fits - 4096: fits - 4096} {
			p := onDevice(fmt.Sprint("grown", size), size)
			c.must(p.create(1))
			c.must(p.control(1, wire.OpConfirm, &p.view, nil))
			p.serveAlone(1)
			c.refused(p.control(1, wire.OpGrow, &wire.Grow{Size: limit + 4096}, nil), fmt.Sprintf("fits the device has %d bytes", limit))
			room, err := c.room(p.shape.Name, 0)
			c.must(err)
			if room.MaxSize != limit {
				c.Errorf("the store can grow to %d, not %d", limit, room.MaxSize)
			}
			c.must(p.control(1, wire.OpGrow, &wire.Grow{Size: limit}, nil))
		}
	})
}

func TestRangesListAMapInAnyStanding(t *testing.T) {
	const size = 16*testChunk + 512
	withCluster(t, func(c *cluster) {
		p := c.newPool("vol", size)
		expect := func(id, member int, want ...wire.Range) {
			c.Helper()
			if got := p.ranges(id, member); !slices.Equal(got.Runs, want) || got.Omitted != 0 {
				c.Errorf("got %+v, want %+v", got, want)
			}
		}
		p.serveAlone(1)
		c.must(p.write(1, 3*testChunk-2, "both"))
		c.must(p.write(1, size-4, "last"))
		missed := []wire.Range{{Offset: 2 * testChunk, Length: 2 * testChunk}, {Offset: 16 * testChunk, Length: 512}}
		expect(1, 0)
		expect(1, 2, missed...)
		c.must(p.control(1, wire.OpGrow, &wire.Grow{Size: 2 * size}, nil)) // the pool does not follow
		expect(1, 2, missed...)

		p.assemble(1, false)
		c.must(p.poll(2))
		p.disk(2).hook = func(op simdisk.Op, _ int64) error {
			if op == simdisk.OpSync {
				c.rt.Sleep(2 * time.Second)
				return syscall.EIO
			}
			return nil
		}
		c.rt.Sleep(time.Second)
		if left := p.report(2).Health.Dirty[ownMap]; left != 0 {
			c.Fatalf("%d bytes are not fetched", left)
		}
		expect(2, 0, missed...) // fetched, but not durable
		c.rt.Sleep(3 * time.Second)
		p.view.ID = wire.ViewID{}
		expect(2, 0, missed...) // failed, and asked from an old epoch
	})
}

func TestRangesBeyondTheLimitAreSummedUp(t *testing.T) {
	const runs = wire.MaxRanges + 3
	withCluster(t, func(c *cluster) {
		p := c.newPool("vol", 2*runs*testChunk)
		p.serveAlone(1)
		for i := range int64(runs) {
			c.must(p.write(1, 2*i*testChunk, "x"))
		}
		if got := p.ranges(1, 2); len(got.Runs) != wire.MaxRanges || got.Omitted != 3*testChunk {
			c.Errorf("%d runs, and %d bytes omitted", len(got.Runs), got.Omitted)
		}
	})
}

func TestAReplacedStoreSaysSoUntilItJoins(t *testing.T) {
	withCluster(t, func(c *cluster) {
		p := c.planPool("vol", testSize)
		tell := func(id wire.ViewID, first wire.ID) {
			committed := p.view
			committed.ID = id
			committed.Members[1].Store = first
			c.must(p.control(1, wire.OpReplaced, &committed, nil))
		}
		expect := func(state string) {
			c.Helper()
			onDisk, err := Inspect(p.disk(1).medium.Open(nil))
			c.must(err)
			for _, info := range []Info{p.info(1), onDisk} {
				if info.State != state || strings.Contains(info.Problem, "replaced") != (state == "replaced") {
					c.Errorf("it is %s, not %s, and says %q", info.State, state, info.Problem)
				}
			}
		}
		itself, successor := p.view.Members[1].Store, wire.ID{99}
		c.must(p.create(1))
		tell(wire.ViewID{Epoch: 5, Seq: 1}, successor)
		expect("new")

		c.must(p.control(1, wire.OpConfirm, &p.view, nil))
		p.serveAlone(1)
		tell(p.view.ID, successor)
		tell(wire.ViewID{Epoch: 5, Seq: 1}, itself)
		expect("complete")

		before := p.report(1)
		tell(wire.ViewID{Epoch: 5, Seq: 1}, successor)
		expect("replaced")
		before.State.Replaced = true
		if after := p.report(1); after != before {
			c.Errorf("its report was %+v, and is %+v", before, after)
		}

		c.must(p.reattach(1))
		p.lead(1)
		expect("replaced")
		c.must(p.install(1))
		expect("complete")
	})
}
