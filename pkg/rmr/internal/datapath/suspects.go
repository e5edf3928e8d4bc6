package datapath

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// members is what the path has seen of the members.
type members struct {
	suspects wire.Set
	full     wire.Set // have refused a write for lack of space, and not been complete since
	news     News
	hasNews  bool // the controller has something to look at
}

// News is what has happened since the controller last asked.
type News struct {
	Members [wire.MaxMembers + 1]MemberNews
	// Panic has ended the path.
	Panic *invariant.Failure
}

// MemberNews is what has happened to one member.
type MemberNews struct {
	// Failure has made it a suspect.
	Failure error
	// LostCache says that a write or flush has failed on its disk. The disk may not
	// let it record that, so the gateway must remember.
	LostCache bool
	// ReadErrors counts the reads that it has failed, and ReadError is the last.
	ReadErrors int
	ReadError  error
}

// TakeNews returns the news, and forgets it.
func (p *Path) TakeNews() News {
	p.mon.Lock()
	defer p.mon.Unlock()
	news := p.members.news
	p.members.news = News{}
	return news
}

// AwaitNews returns when there is news, when a paused or closing path has finished
// its writes, and from the path's end on.
func (p *Path) AwaitNews() {
	p.mon.Lock()
	defer p.mon.Unlock()
	p.mon.Until(func() bool { return p.members.hasNews || p.gate.ended != nil })
	p.members.hasNews = false
}

func (p *Path) notify() {
	p.members.hasNews = true
	p.mon.Broadcast()
}

// Suspect stops the traffic to a member that the controller has seen fail.
func (p *Path) Suspect(id int) {
	p.mon.Lock()
	defer p.mon.Unlock()
	if p.isWell(id) {
		p.exclude(id)
	}
}

func (p *Path) isWell(id int) bool {
	return p.gate.open && (p.route.View.Active &^ p.members.suspects).Has(id)
}

func (p *Path) suspect(id int, cause error) {
	p.noteLostCache(id, cause)
	if !p.isWell(id) {
		return
	}
	p.exclude(id)
	p.members.news.Members[id].Failure = cause
	p.notify()
}

func (p *Path) exclude(id int) {
	p.members.suspects |= wire.One(id)
	p.cancelCalls(wire.One(id))
}

func (p *Path) cancelCalls(to wire.Set) {
	for _, s := range p.slots.busy {
		s.cancel(to)
	}
}

func (p *Path) noteLostCache(id int, answer error) {
	if wire.CodeOf(answer) == wire.WriteFailed {
		p.members.news.Members[id].LostCache = true
		p.notify()
	}
}

func (p *Path) noteReadError(id int, cause error) {
	news := &p.members.news.Members[id]
	news.ReadErrors++
	news.ReadError = cause
	p.notify()
}

// Tick moves the clock on, and suspects the members that sit on a request. It returns
// for how many ticks each member has owed its oldest answer.
func (p *Path) Tick() (waited [wire.MaxMembers + 1]int64) {
	p.mon.Lock()
	defer p.mon.Unlock()
	p.clock.Tick++
	for _, s := range p.slots.busy {
		if s.void {
			continue
		}
		for id := range (s.out & s.owed).All() {
			c := &s.calls[id-1]
			activity := p.route.Activity[id]
			c.moved = max(c.moved, activity.QueueMoved(s.sentAt))
			waited[id] = max(waited[id], p.clock.Tick-s.sentAt)
			if p.clock.Overdue(s.sentAt, max(c.moved, activity.DiskMoved())) {
				p.suspect(id, fmt.Errorf("%w: it made no progress for %v", link.ErrTimeout, p.clock.Timeout))
			}
		}
	}
	return waited
}
