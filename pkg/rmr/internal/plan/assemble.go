package plan

// An assembly has two rounds, and this file decides both. The gateway first probes
// the members, which changes nothing, and Choose says whom to ask for a new epoch.
// So a gateway that could not serve never disturbs one that does. Assemble then
// decides anew from the answers of those that have granted the epoch. Only these
// count, since only they can no longer change under an older gateway.

import (
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// The errors with which an assembly ends a pool.
var (
	ErrHeld        = errors.New("held by another gateway")
	ErrFenced      = errors.New("fenced")
	ErrDataLost    = errors.New("acknowledged writes may be lost")
	ErrUnsupported = errors.New("this release cannot serve it")
	// ErrUnfinished means that the pool is a clone that does not hold all its data.
	ErrUnfinished = errors.New("it is an unfinished clone")
)

// Gateway is what a gateway knows beside the members' reports.
type Gateway struct {
	ID   uint64
	Host string
	Can  wire.Features
	// Committed is the last view that it has committed, and zero until it has served.
	Committed wire.View
	// Resumed says that its client was attached to an earlier gateway on this host,
	// and Unflushed that the client has acknowledged writes that are not durable yet.
	Resumed, Unflushed bool
	Takeover           bool
	// Attachment names its client, or is 0 if only its host's name can tell that.
	Attachment uint64
	// HasClients says that clients are connected although it may not have served, and Timeline is the one that they know.
	HasClients bool
	Timeline   uint64

	// Assignee is the name to which the pool must be assigned, and Evict that of the one assignee from
	// which the pool may be taken. evicting says that the newest view is that one's.
	Assignee, Evict string
	evicting        bool
	Migratable      bool

	// Standby has it wait while the members hear from another gateway, as those in Heard do. Overdue says
	// that it has given the last of them enough time, and Idle that it has no use for the pool yet.
	Standby, Overdue, Idle bool
	Heard                  wire.Set

	LostCache   wire.Set // seen to lose their caches since they joined
	Failed      wire.Set // in the last attempt
	Enabled     wire.Set // by an operator, although no view says so yet
	HolderAlive wire.Set // held by another gateway that is seen to go on polling them

	// RecoverFrom is the member from which an operator wants the pool recovered, or 0.
	RecoverFrom int
	// Recovering is the source of a recovery whose view the gateway has begun to install, or 0.
	Recovering int
}

func (g *Gateway) served() bool { return !g.Committed.ID.IsZero() }

// MayTake reports whether a member is to be taken from its holder: because the
// user says so, or because this gateway has already superseded that one.
func (g *Gateway) MayTake(r *wire.Report) bool {
	if g.served() {
		return r.State.Promised <= g.Committed.ID.Epoch
	}
	return g.Takeover || g.evicting
}

// GrantFor returns the request for an epoch to a member that has been chosen. A standby takes it only
// if the member has heard from no gateway since its report.
func (g *Gateway) GrantFor(r *wire.Report) *wire.Grant {
	grant := &wire.Grant{Gateway: g.ID, Can: g.Can, Takeover: g.MayTake(r)}
	if g.StandsBy() {
		grant.Takeover = r.Holder != ""
		grant.Beats = r.Beats
	}
	return grant
}

// Outcome is the kind of a decision.
type Outcome int

// The outcomes.
const (
	// Wait: try again later. If members would help, Why is a *Shortfall.
	Wait Outcome = iota
	// End: this gateway must never serve the pool again. Why is one of the errors above.
	End
	// Go: join the members from Source, and install View.
	Go
	// Recover is Go on an operator's word, without proof that Source has the newest data.
	Recover
)

// Decision is the result of a round.
type Decision struct {
	Outcome Outcome
	Why     error

	// Asked holds the members to ask for the epoch. Some may have no vote, or not become active.
	Asked  wire.Set
	Source int
	// View is the first view, without its number and gateway.
	View wire.View
	// Recovers says that installing View completes a recovery. If Loss is not nil, the
	// client may have lost writes by it, and the pool then ends with that error.
	Recovers bool
	Loss     error
}

func wait(why error) Decision { return Decision{Outcome: Wait, Why: why} }

func end(kind error, format string, args ...any) Decision {
	return Decision{Outcome: End, Why: fmt.Errorf("%w"+format, append([]any{kind}, args...)...)}
}

// Choose decides from probes whether to ask for an epoch, and whom.
func Choose(c *Census, g Gateway) Decision {
	if d, barred := bar(c, &g); barred {
		return d
	}
	if g.StandsBy() {
		return chooseAsStandby(c, g)
	}
	if d, held := checkHolders(c, &g); held {
		return d
	}
	return chooseMembers(c, g)
}

func chooseMembers(c *Census, g Gateway) Decision {
	if g.RecoverFrom != 0 {
		// A member that fails each attempt must not keep a recovery from being needed.
		d := Assemble(c.Without(g.Failed&^wire.One(g.RecoverFrom)), g)
		if d.Outcome == Recover {
			return d
		}
		g.RecoverFrom = 0
	}

	// Each member that is asked can hold the assembly up. So leave out as many
	// doubtful ones as the pool can do without; they join once it serves.
	maintenance := c.View.Disabled &^ g.Enabled
	for _, leftOut := range [...]wire.Set{
		g.Failed | c.busy() | maintenance | c.View.Witnesses(), // ask only those that are well, idle, in service and hold data
		g.Failed | c.busy() | maintenance,                      // or the witness too
		g.Failed | maintenance,                                 // or busy ones too
		g.Failed,                                               // or those in maintenance too, for their votes
		maintenance,                                            // or else the failed ones, but not those in maintenance
	} {
		if d := Assemble(c.Without(leftOut), g); d.Outcome == Go {
			return d
		}
	}
	d := Assemble(c, g)
	if errors.Is(d.Why, ErrDataLost) {
		return Decision{Outcome: Go, Asked: c.Present} // only the grants may decide that
	}
	return d
}

// Assemble decides whether the members of a census may serve, and how.
func Assemble(c *Census, g Gateway) Decision {
	if d, barred := bar(c, &g); barred {
		return d
	}
	voteOnly := c.View.Disabled&^g.Enabled | c.Outdated
	if short := shortfall(c, &g, voteOnly); short != nil {
		if c.CanRecoverFrom(g.RecoverFrom) {
			return recoverFrom(c, &g)
		}
		return wait(short)
	}

	storers := c.Present &^ voteOnly
	active := storers & c.View.Data()
	source, lostCache := c.Source(active, g.LostCache, g.Failed)
	d := Decision{Outcome: Go, Asked: c.Present, Source: source, View: c.first(storers, source)}
	d.View.Alternates = c.alternates(active, source, g.LostCache)
	d.View.Current = c.current(active, source)
	if g.Takeover && !g.served() {
		d.View.SetAssignment(g.ownAssignment())
	}
	if finishesRecovery(c, &g) {
		d.Recovers = true
		d.Loss = recoveryLoss(c, &g, source)
		return d
	}
	if lostCache && g.Unflushed && !knockout.Off(knockout.LostCacheFailsDisk) {
		return end(ErrDataLost, ": member %d has lost its cache of unflushed writes, and no other complete member that answers has kept them; %s", source, reattach)
	}
	return d
}

const reattach = "unmount and detach the disk, serve the pool again, and check its file system"

// bar finds what keeps this gateway from the pool for good, whoever else answers.
func bar(c *Census, g *Gateway) (d Decision, barred bool) {
	newest := &c.View
	lacks := g.Can.Lacks(newest.GatewayNeeds)
	if lacks.Has(wire.UnfinishedClone) {
		return end(ErrUnfinished, "; wait for the clone or, if that was cut short, run it again or delete the pool"), true
	}
	if lacks != "" {
		return end(ErrUnsupported, ": the pool needs a gateway with the feature %q; upgrade this host", lacks), true
	}
	d, barred = barBySuccessor(newest, g)
	if barred {
		return d, true
	}
	d, barred = barByTimeline(newest, g)
	if barred {
		return d, true
	}
	return barByAssignment(c, g)
}

// barBySuccessor fences a gateway, or the client that it resumes, if another has served since.
func barBySuccessor(newest *wire.View, g *Gateway) (d Decision, barred bool) {
	if newest.Gateway == g.ID || newest.Gateway == 0 {
		return d, false
	}
	superseded := g.served() && g.Committed.ID.Less(newest.ID) && !knockout.Off(knockout.SupersededIsFenced)
	discarded := LeftOut(newest) & g.Committed.Active
	switch {
	case superseded && discarded != 0:
		return end(ErrFenced, ": a gateway on %s has recovered the pool without %s; the writes that reached no other member are discarded",
			newest.Host, discarded), true
	case superseded:
		return end(ErrFenced, ": a gateway on %s has taken over; stop the clients here, and use the pool there", newest.Host), true
	case !g.served() && g.Resumed && !g.hadClientOf(newest) && !g.sharesWithAssignees(newest):
		return end(ErrFenced, ": a gateway on %s has served the pool since the client here attached; unmount and detach the disk, and serve the pool again",
			newest.Host), true
	}
	return d, false
}

// hadClientOf reports whether the gateway that made a view served this one's client.
func (g *Gateway) hadClientOf(v *wire.View) bool {
	if g.Attachment == 0 || v.Attachment == 0 || knockout.Off(knockout.ResumeChecksAttachment) {
		return v.Host == g.Host
	}
	return v.Attachment == g.Attachment
}

// checkHolders keeps this gateway from members that another is using.
func checkHolders(c *Census, g *Gateway) (d Decision, held bool) {
	for id := range c.Present.All() {
		r := c.Reports[id]
		if r.Holder == "" || g.MayTake(r) {
			continue
		}
		// With a client attached, giving up would fail its disk; only a fence does that.
		if g.HolderAlive.Has(id) && !g.served() && !g.Resumed {
			return end(ErrHeld, ", %s; stop it first", r.Holder), true
		}
		d = wait(fmt.Errorf("waiting to see whether gateway %s, which holds member %d, is still alive", r.Holder, id))
		held = true
	}
	return d, held
}

func shortfall(c *Census, g *Gateway, voteOnly wire.Set) *Shortfall {
	if short := c.Quorum(c.Present, voteOnly); short != nil {
		return short
	}
	if c.View.ID.Less(g.Committed.ID) {
		return &Shortfall{g.Committed.Complete, g.Committed.Complete.Len(), "the members that answer have older data"}
	}
	return nil
}

// first returns the first view of an assembly. Only the source is complete in it,
// since writes that were in flight may have reached some members and not others.
func (c *Census) first(storers wire.Set, source int) wire.View {
	v := c.View
	v.Active = storers & v.Data()
	v.WitnessOut = v.Witnesses()&^storers != 0
	v.Complete = wire.One(source)
	v.Disabled &^= storers
	v.Alternates = 0
	v.Current = 0
	return v
}

// current returns the other members that have missed no write. Unlike an alternate, such a member
// may have lost its cache, or still be syncing after an earlier assembly.
func (c *Census) current(active wire.Set, source int) wire.Set {
	return (c.View.Complete | c.View.Current) & active & c.Trusted &^ wire.One(source)
}

// alternates returns the other members that could have been the source. Only their blocks
// may take the place of one of the source's: any other member may hold an old block with
// its old checksum, and that looks perfectly good.
func (c *Census) alternates(active wire.Set, source int, lost wire.Set) (ids wire.Set) {
	candidates := c.View.Complete
	// If an epoch's first view never reached its source, the epoch has never served. So its
	// alternates are as complete as they were.
	if c.View.ID.Seq == 1 && c.Reports[source].State.View.ID != c.View.ID {
		candidates |= c.View.Alternates
	}
	if knockout.Off(knockout.OnlyAlternatesOverrule) {
		return active &^ wire.One(source)
	}
	for id := range (candidates & active & c.Trusted &^ wire.One(source)).All() {
		if !c.lostCache(id, lost) || c.lostCache(source, lost) {
			ids |= wire.One(id)
		}
	}
	return ids
}
