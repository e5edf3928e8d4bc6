package gateway

// What a volume does differently for a migratable pool.

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// growthPeriod is how often a migratable gateway looks whether another has grown the pool.
const growthPeriod = 250 * time.Millisecond

var errNoSnapshotDevice = errors.New("its gateway is migratable, and a snapshot's device would fail at the next hand-over; " +
	"read the snapshot through its NBD export instead")

// checkMigratable refuses the settings that contradict Migratable.
func (c PoolConfig) checkMigratable() error {
	var other, why string
	switch {
	case !c.Migratable:
		return nil
	case c.Device != "" && c.Assignee == "": // An orchestrator that shares a device has its users bypass the cache.
		other = "--device"
		why = "this host would cache a disk that another host changes; connect the virtual machine to the socket"
	case c.Standby:
		other = "--standby"
		why = "a standby offers no socket until the holder is gone, and a migration needs one on both hosts; give only one of them"
	case c.Takeover:
		other = "--takeover"
		why = "a migratable gateway asks the holder for the pool, and never fences one that is alive; give only one of them"
	default:
		return nil
	}
	return fmt.Errorf("pool %s: --migratable cannot be combined with %s: %s", c.Name, other, why)
}

// inheritClients returns the oldest timeline that an earlier gateway's clients know.
func (v *volume) inheritClients() (timeline uint64) {
	p := v.conns.shelf.PeekPool(v.config.Name)
	hasConns := p.Migratable && len(p.Conns) > 0
	orphan := v.device.orphan
	v.export.arriving.Store(hasConns || orphan != nil)
	switch {
	case orphan == nil:
		return p.Timeline
	case hasConns:
		return min(p.Timeline, orphan.Timeline())
	}
	return orphan.Timeline()
}

// startSnapshotExports makes the exports, and keeps them up to date until ctx ends.
// Those of a migratable pool exist only while this gateway holds it.
func (v *volume) startSnapshotExports(ctx context.Context) {
	if v.migration == nil {
		v.snapshots.start(ctx)
		return
	}
	t := v.migration.turn.Load()
	holds := Status{Status: t.pool.Status()}.Serving()
	if holds {
		v.updateSnapshotsIn(ctx, t) // before the first client connects
	}
	go v.followTurns(ctx)
	go v.followGrowth(ctx)
}

func (v *volume) updateSnapshotsIn(ctx context.Context, t *turn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	forget := context.AfterFunc(t.life, cancel)
	defer forget()
	v.snapshots.updateOrLog(ctx)
}

func (v *volume) followTurns(ctx context.Context) {
	for ctx.Err() == nil && !v.migration.hasEnded() {
		t := v.migration.turn.Load()
		if err := t.pool.Wait(t.life); err == nil {
			v.snapshots.start(t.life)
		}
		<-t.life.Done()
		v.snapshots.withdrawAll()
		pause(ctx) // After the last turn, the pool's end is a moment away.
	}
}

// followGrowth lets a client that connects here see the size that the holder has given the pool.
func (v *volume) followGrowth(ctx context.Context) {
	tick := time.NewTicker(growthPeriod)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			_ = v.export.grow(v.pool) // A member that is behind may tell of a smaller size.
		}
	}
}

// handOvers is the number of times that this gateway has handed the pool over.
func (v *volume) handOvers() uint64 {
	if v.migration == nil {
		return 0
	}
	total, _ := v.migration.tally.read(time.Now())
	return total
}
