package plan

// A recovery makes one member's copy the pool's, although others may have newer
// data. Those others may come back, and may even serve on their own for a while. So
// a recovery takes an epoch that they cannot reach, and raises their marks to it:
// whenever the two sides meet, the recovered view is the newest, and their data
// counts for nothing. Unlike old images they keep their votes, having forgotten no view.

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// An ordinary assembly adds 1 to the epoch, and a recovery starts the next multiple of this.
const recoveryStep = 1 << 32

// RecoveryEpoch returns an epoch above any that a member out of reach can have been
// brought to by ordinary assemblies, or by an earlier recovery.
func RecoveryEpoch(promised uint64, unixSeconds int64) uint64 {
	byClock := uint64(min(max(unixSeconds, 0), 1<<32-1<<20))
	return max(promised/recoveryStep+1, byClock) * recoveryStep
}

// CanRecoverFrom reports whether a member is here, and has ever held the pool's data.
func (c *Census) CanRecoverFrom(id int) bool {
	return (c.Present & c.View.Data() &^ c.Outdated).Has(id) && !c.Reports[id].State.View.ID.IsZero()
}

// Survivors returns the members that stay after a recovery from one of them.
func (c *Census) Survivors(from int, enabled wire.Set) wire.Set {
	maintenance := c.View.Disabled &^ enabled
	return c.Present&^c.Outdated&^maintenance | wire.One(from)
}

func recoverFrom(c *Census, g *Gateway) Decision {
	source := g.RecoverFrom
	v := c.first(c.Survivors(source, g.Enabled), source)
	v.W = min(v.W, v.Active.Len())
	v.SetAssignment(g.ownAssignment())
	if v.WitnessOut {
		v = withoutWitness(v) // or a member that is left alone could not start again
	}
	return Decision{Outcome: Recover, Asked: c.Present, Source: source, View: v, Recovers: true, Loss: recoveryLoss(c, g, source)}
}

// ShutOut marks the members that are absent from a recovery's numbered view, so
// that nothing that they hold is ever trusted again.
func ShutOut(v *wire.View) {
	for id := range (v.Data() &^ v.Active).All() {
		v.Members[id].Mark = wire.Mark{View: v.ID}
	}
}

// DoubtSnapshots marks the snapshots in a recovery's numbered view, if its source may hold a mixture of
// old and new data. A copy that is merely old has each snapshot that it knows of whole.
func DoubtSnapshots(v *wire.View, c *Census, source int) {
	if v.Snapshots.PoolSize != 0 && !c.isWhole(source) {
		v.Snapshots.DoubtfulBefore = v.ID.Epoch
	}
}

// isWhole reports whether a present member holds what the pool held at one moment.
func (c *Census) isWhole(id int) bool {
	return (c.Trusted & c.View.Complete & c.Reports[id].State.View.Complete).Has(id)
}

// LeftOut returns the members that ShutOut has marked, and that have not joined since.
func LeftOut(v *wire.View) (ids wire.Set) {
	for id := range v.All().All() {
		mark := v.Members[id].Mark
		if mark.View.Epoch != 0 && mark.View.Epoch%recoveryStep == 0 && mark.Count == 0 {
			ids |= wire.One(id)
		}
	}
	return ids
}

// MarkLoss marks the numbered view of a recovery by which a client has lost writes. Should the gateway die
// before it has told its client, the next one takes the view for another client's, and does not resume this one.
func MarkLoss(v *wire.View) {
	v.Host = hostAfterLoss(v.Host)
	v.Attachment = v.Gateway
}

func hostAfterLoss(host string) string { return "recover on " + host }

// followsLoss reports whether the newest view is that of such a recovery by this gateway, which
// failed half-way. That view has made its source trusted and complete, so nothing else shows the loss.
func followsLoss(c *Census, g *Gateway) bool {
	return c.View.Gateway == g.ID && c.View.Host == hostAfterLoss(g.Host)
}

// finishesRecovery reports whether the newest view is that of this gateway's own
// recovery, which failed half-way. The assembly that finds it needs no operator, and
// must still tell the client what it has lost.
func finishesRecovery(c *Census, g *Gateway) bool {
	if followsLoss(c, g) {
		return true
	}
	return g.Recovering != 0 && c.View.Gateway == g.ID && g.Committed.ID.Less(c.View.ID) && c.View.Complete == wire.One(g.Recovering)
}

// recoveryLoss says why an attached client cannot go on with what source holds (P2).
//
// The source's own view must agree that it has missed nothing. An old image is trusted again
// once it has joined, even in an assembly that was never committed and has brought it no data.
func recoveryLoss(c *Census, g *Gateway, source int) error {
	held := &c.Reports[source].State.View
	hasAll := (g.Committed.Complete & c.Trusted & (held.Complete | held.Current)).Has(source)
	switch {
	case g.Unflushed && c.lostCache(source, g.LostCache):
		return fmt.Errorf("%w: member %d has lost its cache of unflushed writes; %s", ErrDataLost, source, reattach)
	case g.served() && !hasAll, !g.served() && g.hasEarlierClients(), followsLoss(c, g):
		return fmt.Errorf("%w: the pool was recovered from member %d under an attached client; %s", ErrDataLost, source, reattach)
	}
	return nil
}
