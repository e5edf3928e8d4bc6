package sim

// The first fresh client after a recovery reads the whole pool. That must be what
// the survivor held, and the plan must have admitted each durable write that is
// gone. After a call that was cut short, the pool may instead have lost nothing.
// The oracle then starts afresh from what was read.
//
// A client that stays attached is owed everything, recovery or not, so its oracle
// goes on as it is.

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// evidence is what a recovery is judged by.
type evidence struct {
	// told has the durable floors at the survivor's join, if it is syncing.
	told []int

	plans     []rmr.RecoveryPlan // that the operator has accepted
	begun     int                // calls of Recover that may have changed something
	confirmed bool               // one of them has succeeded

	held   []byte // the survivor's data at the last call
	heldAt int    // that moment, by the oracle's clock
	caller int    // the attachment, whose unfinished writes may yet change that data

	judges int // attachments that are reading the pool
}

// begin precedes each call of Recover.
func (r *recovery) begin(a *attachment, plan rmr.RecoveryPlan) {
	r.pool.causes.recovered = true
	r.pool.album.afterRecovery()
	r.plans = append(r.plans, plan)
	r.begun++
	r.caller = a.number
	r.noteHeld()
}

func (r *recovery) noteHeld() {
	r.held = r.survivor.data(r.w.plan.size)
	r.heldAt = r.pool.oracle.tick()
}

// checkKnownRanges demands that a plan lists what a syncing survivor has been told
// that it lacks, even if the plan also says that anything may be lost.
func (r *recovery) checkKnownRanges(plan rmr.RecoveryPlan) {
	// A survivor that has faults of its own may fail to tell its ranges. The plan then gives only their sum.
	if r.told == nil || r.returns == afterRecovery && plan.Omitted > 0 {
		return
	}
	plans := append(slices.Clone(r.plans), plan)
	for _, sector := range r.pool.oracle.lacking(r.survivor.data(r.w.plan.size), r.told) {
		r.w.count("stale sectors that a plan listed")
		if !listed(plans, sector) {
			r.pool.fail("P1: %s knows that its sector %d is out of date, and the plan does not say so: %+v", r.survivor.name, sector, plan)
		}
	}
}

// listed reports whether one of the plans calls a sector out of date.
func listed(plans []rmr.RecoveryPlan, sector int) bool {
	at := int64(sector) * sectorSize
	for _, plan := range plans {
		var end int64
		for _, stale := range plan.Stale {
			end = stale.Offset + stale.Length
			if stale.Offset <= at && at+sectorSize <= end {
				return true
			}
		}
		if plan.Omitted > 0 && at >= end {
			return true
		}
	}
	return false
}

// judge checks what a fresh attachment finds. It returns false if that ends first.
func (r *recovery) judge(a *attachment) bool {
	if r.begun == 0 {
		return true
	}
	r.judges++
	defer func() { r.judges-- }()
	data := make([]byte, r.w.plan.size)
	err := a.readAll(data)
	r.w.until(func() bool { return r.calls == 0 })
	if err != nil || !a.alive() {
		return false
	}
	if err := r.verdict(data); err != nil {
		a.fail("%w", err)
	}
	r.w.count("recoveries judged")
	r.pool.oracle = r.pool.oracle.startFrom(data)
	r.evidence = evidence{judges: r.judges}
	return true
}

// readAll reads the pool without the oracle, and waits for it as long as it takes.
func (a *attachment) readAll(data []byte) error {
	for {
		_, err := a.open.ReadAt(data, 0)
		if err != nil {
			a.explain(err)
		}
		if !errors.Is(err, rmr.ErrUnavailable) {
			return err
		}
		a.w.rt.Sleep(a.w.plan.waitTimeout)
	}
}

func (r *recovery) verdict(data []byte) error {
	o := r.pool.oracle
	gone := o.lacking(data, o.durableFloors())
	if len(gone) == 0 && !r.confirmed {
		return nil
	}
	if r.begun == 0 {
		return fmt.Errorf("P1: a durable write to sector %d is gone, although recovery was called needless", gone[0])
	}
	for sector := range len(data) / sectorSize {
		if !r.survivorHeld(sector, sectorAt(data, sector)) {
			return fmt.Errorf("P1: sector %d is not what %s held when the pool was recovered from it", sector, r.survivor.name)
		}
	}
	for _, sector := range gone {
		if !r.admitted(sector) {
			return fmt.Errorf("P1: the recovery lost a durable write to sector %d, and its plan did not admit that: %+v", sector, r.plans)
		}
	}
	if len(gone) > 0 {
		r.w.count("recoveries that lost what they admitted")
	}
	return nil
}

func (r *recovery) survivorHeld(sector int, data []byte) bool {
	if bytes.Equal(data, sectorAt(r.held, sector)) {
		return true
	}
	value, whole := valueOf(data, sector)
	return whole && slices.ContainsFunc(r.pool.oracle.sectors[sector].versions, func(c *change) bool {
		unfinished := c.released == 0 || c.released > r.heldAt
		return c.gateway == r.caller && unfinished && c.value == value
	})
}

func (r *recovery) admitted(sector int) bool {
	// Nobody can notice a rollback of all the members within reach; see "Limits" in docs/replication.md.
	if r.oldImage && len(r.lost) == len(r.w.hosts)-1 {
		return true
	}
	anywhere := slices.ContainsFunc(r.plans, func(plan rmr.RecoveryPlan) bool { return plan.Unknown })
	return anywhere || listed(r.plans, sector)
}
