package node

import (
	"errors"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/latency"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const reachTimeout = 2 * time.Second

// peers makes a member's calls to the other members of its pool.
type peers struct {
	mon       *monitor
	meta      *metadata
	admission *admission
	sessions  *sessions

	found     [wire.MaxMembers + 1]string // where a peer's store last turned up
	abandoned map[peerStore]int           // requests that are neither answered nor awaited
	ranking   latency.Ranking             // by how long they take over a fetch
}

// firstToAsk returns the peer with which a fetch begins. The complete peers take turns,
// but for those that are far slower than the quickest. Without any it returns this member.
func (p *peers) firstToAsk(turn int) int {
	complete := p.meta.view().Complete &^ wire.One(p.meta.self)
	if complete == 0 {
		return p.meta.self
	}
	chosen, _ := p.ranking.Choose(complete, p.mon.rt.Now())
	return chosen.InTurn(turn)
}

// noteFetch measures a peer. Of all failures only a time-out says something of its speed.
func (p *peers) noteFetch(peer int, asked time.Time, err error) {
	now := p.mon.rt.Now()
	if err != nil && !errors.Is(err, link.ErrTimeout) {
		p.ranking.NoteFailure(peer, now)
		return
	}
	p.ranking.Note(peer, now.Sub(asked), now)
}

// askForData makes a call to a member of the view. The caller frees the answer, unless there is an error.
func (p *peers) askForData(peer int, call *link.Call) (got peerAnswer, err error) {
	members := &p.meta.view().Members
	call.Store = members[peer].Store
	asked := p.mon.rt.Now()
	err = p.locate(members, peer, func(addr string) (err error) {
		got, err = p.exchange(addr, call)
		return err
	})
	if call.Op == wire.OpFetch {
		p.noteFetch(peer, asked, err)
	}
	return got, err
}

// locate has try called with a member's address. If the node there does not have the
// store, the pool's other addresses are tried, since disks get moved. No address is
// ever dialled that a gateway has not put in the pool.
func (p *peers) locate(members *wire.Members, peer int, try func(addr string) error) error {
	addrs := p.addresses(members, peer)
	p.found[peer] = ""
	for i, addr := range addrs {
		err := try(addr)
		if err == nil {
			p.found[peer] = addr
			return nil
		}
		if i == 0 && wire.CodeOf(err) != wire.NoStore {
			return err
		}
	}
	return errNoSuchStore
}

// addresses lists the pool's addresses, with the peer's likeliest first.
func (p *peers) addresses(members *wire.Members, peer int) []string {
	addrs := make([]string, 1, wire.MaxMembers+1)
	addrs[0] = members[peer].Addr
	for _, other := range members {
		if other.Addr != "" && !slices.Contains(addrs, other.Addr) {
			addrs = append(addrs, other.Addr)
		}
	}
	if i := slices.Index(addrs, p.found[peer]); i > 0 {
		addrs[0], addrs[i] = addrs[i], addrs[0]
	}
	return addrs
}

// reach tries the peers, for a gateway that is about to let this member join or
// for a diagnosis.
func (p *peers) reach(req *wire.Reach) (wire.Message, error) {
	if req.Token == 0 {
		req.Members = p.meta.view().Members
	} else if err := p.admission.still(req.Token); err != nil {
		return nil, err
	}
	result := &wire.Reach{Dirty: p.meta.own().Count() > 0}
	if req.Any && !result.Dirty {
		return result, nil
	}
	for peer := range req.Peers.All() {
		if req.Members[peer].Store.IsZero() {
			result.Problems[peer] = "it has not been told of that member yet"
			continue
		}
		if err := p.probe(&req.Members, peer); err != nil {
			result.Problems[peer] = err.Error()
			continue
		}
		result.Peers |= wire.One(peer)
		if req.Any {
			break
		}
	}
	return result, nil
}

// probe waits for no disk on the peer, so it can be cancelled and leaves no permit taken.
func (p *peers) probe(members *wire.Members, peer int) error {
	call := &link.Call{
		Header: wire.Header{Op: wire.OpProbe, Store: members[peer].Store}, Body: &wire.Probe{Name: p.meta.name},
		Timeout: reachTimeout, Abort: func() bool { return p.mon.closed },
	}
	return p.locate(members, peer, func(addr string) error {
		l, err := p.sessions.first(addr)
		if err != nil {
			return err
		}
		defer l.Put()
		return l.Do(&p.mon.Monitor, call)
	})
}
