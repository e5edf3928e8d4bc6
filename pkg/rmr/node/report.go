package node

import (
	"cmp"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// reporter tells how a member stands. It changes nothing, and never waits for the disk.
type reporter struct {
	mon       *monitor
	meta      *metadata
	admission *admission
	table     *table
	traffic   *traffic
	holder    *holder
	syncer    *syncer
	shortage  *shortage
	data      *checkedData
	disk      Disk
	boot      wire.ID // of the host
}

func (rp *reporter) health() *wire.Health {
	fastPunch, fastZero := fastZeroing(rp.disk)
	p := &wire.Health{
		Mark:      rp.meta.saved,
		Progress:  rp.disk.Progress() + rp.syncer.demanded + rp.data.progress(),
		Synced:    rp.admission.is(synced),
		Fetched:   rp.syncer.fetchedBytes,
		Problem:   rp.problem(),
		Broken:    rp.admission.failure != nil,
		SlowPunch: !fastPunch,
		SlowZero:  !fastZero,
		Sums:      rp.data.report(rp.meta.store),
	}
	p.Dirty[ownMap] = rp.syncer.bytesLeft()
	for id := range wire.Everyone.All() {
		p.Dirty[id] = rp.meta.bytesIn(rp.meta.mapFor(id))
	}
	return p
}

func (rp *reporter) problem() string {
	switch {
	case rp.admission.missing != nil:
		return rp.admission.missing.Error()
	case rp.admission.failure != nil:
		return rp.admission.failure.Error()
	case rp.meta.truncated:
		return truncatedProblem
	}
	return cmp.Or(rp.syncer.problem(), rp.shortage.problem())
}

// report answers a gateway. busy says that a control request has its turn.
func (rp *reporter) report(gateway uint64, busy bool) *wire.Report {
	state := &rp.meta.state
	cacheDropped := state.Failed || state.Boot != rp.boot
	return &wire.Report{
		MinVersion: lowestVersion(&state.View),
		MaxVersion: wire.NeedsVersion,
		Can:        wire.MemberFeatures,
		Shape:      rp.meta.shape,
		Store:      rp.meta.id,
		State:      *state,
		Count:      rp.meta.count,
		Token:      rp.admission.incarnation,
		Joined:     rp.admission.joined(),
		Restarted:  !rp.table.reliable,
		LostCache:  cacheDropped && rp.meta.intent().Count() > 0,
		Busy:       busy,
		Holder:     rp.holder.other(gateway, rp.mon.rt.Now()),
		Lapsed:     rp.holder.lapsed(gateway, rp.mon.rt.Now()),
		Blocked:    rp.holder.blocked,
		Beats:      rp.holder.beats,
		Health:     *rp.health(),
	}
}

// info answers an operator, also for a halted member. The caller does not hold the lock.
func (rp *reporter) info() Info {
	rp.mon.Lock()
	defer rp.mon.Unlock()
	info := labelInfo(rp.meta.name)
	rp.mon.guard(func() {
		info = describe(rp.meta, 0)
		info.DirtyBytes = rp.syncer.bytesLeft()
		info.UnsureBytes = rp.meta.bytesIn(rp.syncer.unsure.stale)
	})
	if rp.admission.missing != nil {
		info.State = "unavailable"
	}
	info.Holder = rp.holder.name(rp.mon.rt.Now())
	info.Joined = rp.admission.joined()
	info.Counters = rp.traffic.Counters
	bad := rp.data.bad.report()
	info.BadBlocks = bad.Found
	info.MendedBlocks = bad.Mended
	info.BadOffsets = append(info.BadOffsets, bad.Bad[:bad.Listed]...)
	info.SyncedBytes = rp.syncer.fetchedBytes
	info.Problem = cmp.Or(rp.problem(), info.Problem)
	return info
}
