package rmr

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// State is the state of a pool.
type State string

// The states of a pool.
const (
	Healthy  State = "healthy"  // it serves, and every member is normal
	Degraded State = "degraded" // it serves otherwise
	Waiting  State = "waiting"  // for members, or for a gateway
	Fenced   State = "fenced"   // another gateway has taken over
	Failed   State = "failed"   // it has ended for another reason
)

// MemberState is the state of a member.
type MemberState string

// The states of a member.
const (
	MemberNormal       MemberState = "normal"
	MemberSyncing      MemberState = "syncing"      // it gets writes, and fetches what it missed
	MemberReconnecting MemberState = "reconnecting" // it is out of reach, or about to join
	MemberFailed       MemberState = "failed"       // its node answers, but its store is missing, full or failing
	MemberMaintenance  MemberState = "maintenance"
)

// Status describes a pool. Its shape is zero until a member has answered.
type Status struct {
	Pool      string `json:"pool"`
	ID        ID     `json:"id"`
	Size      int64  `json:"size"`
	ChunkSize int    `json:"chunk_size"`
	BlockSize int    `json:"block_size"`
	State     State  `json:"state"`
	// Reason says why the pool waits or has ended, and Needed which members would help.
	Reason     string `json:"reason,omitempty"`
	Needed     []int  `json:"needed,omitempty"`
	Holder     string `json:"holder"`
	View       string `json:"view"`
	MinCopies  int    `json:"min_copies"`
	Copies     int    `json:"copies"` // complete ones
	SyncRate   int64  `json:"sync_rate"`
	SyncDepth  int    `json:"sync_depth"`
	SyncPaused bool   `json:"sync_paused"`
	// Retries counts the requests that were sent again.
	Retries uint64         `json:"retries"`
	Members []MemberStatus `json:"members"`
}

// MemberStatus describes a member.
type MemberStatus struct {
	ID        int         `json:"id"`
	Store     ID          `json:"store_id"`
	Address   string      `json:"address"`
	Transport string      `json:"transport"`
	State     MemberState `json:"state"`
	Reason    string      `json:"reason,omitempty"`
	// DirtyBytes are left to fetch, and SyncedBytes have been fetched since the
	// member's process started. SyncSpeed is how fast DirtyBytes falls, each second.
	DirtyBytes  int64 `json:"dirty_bytes"`
	SyncedBytes int64 `json:"synced_bytes"`
	SyncSpeed   int64 `json:"sync_speed"`
	// SafeToStop says that the pool would go on serving without the member.
	SafeToStop bool             `json:"safe_to_stop"`
	Paths      []rtrs.PathStats `json:"paths"`
}

// snapshot is a status without the paths, which are read with the lock released.
type snapshot struct {
	Status
	links []*link.Link
}

// Status asks nobody, and so returns at once.
func (p *Pool) Status() Status {
	p.mon.Lock()
	s := p.snapshot()
	p.mon.Unlock()
	return s.withPaths()
}

func (s snapshot) withPaths() Status {
	for i, l := range s.links {
		if l == nil {
			continue
		}
		m := &s.Members[i]
		m.Paths = append(m.Paths, l.Stats()...)
		for _, path := range m.Paths {
			if path.Up && m.Transport != string(rtrs.SchemeRDMA) {
				m.Transport = string(path.Transport)
			}
		}
		if m.Transport == "" && len(m.Paths) > 0 {
			m.Transport = string(m.Paths[0].Transport)
		}
	}
	return s.Status
}

func (p *Pool) snapshot() snapshot {
	v := &p.view
	s := snapshot{Status: Status{
		Pool: p.cfg.Name, ID: ID(cmp.Or(p.shape.Pool, p.news.pool)), Size: v.Size, ChunkSize: p.shape.ChunkSize, BlockSize: p.shape.BlockSize,
		View: v.ID.String(), MinCopies: v.W, SyncRate: v.Sync.Rate, SyncDepth: v.Sync.Depth, SyncPaused: v.Sync.Paused,
		Retries: p.io.retries, Members: []MemberStatus{},
	}}
	up := p.up()
	s.State, s.Reason = p.state(up)
	if s.Copies = (v.Complete & up).Len(); p.assembled {
		s.Holder = p.client.cfg.Name
	}
	for id := range p.assembly.needed.All() {
		s.Needed = append(s.Needed, id)
	}
	for id := range v.All().All() {
		l := &p.legs[id]
		m := MemberStatus{ID: id, Store: ID(v.Members[id].Store), Address: p.addressOf(id), SyncedBytes: l.pulse.Fetched, Paths: []rtrs.PathStats{}}
		if m.State, m.Reason = p.memberState(id, up); m.State != MemberNormal {
			m.DirtyBytes = p.dirtyBytes(id)
		}
		if m.State == MemberSyncing {
			m.SyncSpeed = int64(l.speed.perSecond)
		}
		_, err := plan.Drop(*v, wire.Everyone&^up|wire.One(id))
		m.SafeToStop = err == nil && p.assembled
		s.Members, s.links = append(s.Members, m), append(s.links, nil)
		if l.contact != nil {
			s.links[len(s.links)-1] = l.contact.link
		}
	}
	return s
}

// up returns the active members that are within reach. One that has restarted is
// not among them, although an idle pool drops it only at the next poll.
func (p *Pool) up() wire.Set {
	up := p.view.Active &^ p.suspects
	if !p.assembled {
		up &= p.assembly.trusted
	}
	for id := range up.All() {
		if l := &p.legs[id]; l.contact == nil || l.contact.link.Err() != nil || p.assembled && l.restarted() {
			up &^= wire.One(id)
		}
	}
	return up
}

func (p *Pool) state(up wire.Set) (State, string) {
	switch {
	case errors.Is(p.err, ErrFenced):
		return Fenced, p.err.Error()
	case p.err != nil:
		return Failed, p.err.Error()
	case !p.assembled:
		return Waiting, p.assembly.reason
	case p.view.Complete&up == p.view.All():
		return Healthy, ""
	}
	return Degraded, ""
}

func (p *Pool) memberState(id int, up wire.Set) (MemberState, string) {
	l := &p.legs[id]
	switch {
	case (p.view.Complete & up).Has(id):
		return MemberNormal, ""
	case up.Has(id):
		return MemberSyncing, l.pulse.Problem
	case p.resting(&p.view).Has(id):
		return MemberMaintenance, ""
	case l.faulty:
		return MemberFailed, p.whyOut(id)
	}
	return MemberReconnecting, p.whyOut(id)
}

func (p *Pool) whyOut(id int) string {
	l := &p.legs[id]
	if p.resting(&p.view).Has(id) {
		return "in maintenance; enable it"
	}
	if l.reason == "" && l.contact != nil && l.contact.link.Err() != nil {
		return l.contact.link.Err().Error()
	}
	if l.reason == "" && l.contact != nil && l.restarted() {
		return "it has restarted"
	}
	if wait := l.retryAt.Sub(p.rt.Now()); wait > p.pace && p.assembled {
		return fmt.Sprintf("%s; next try in %v", l.reason, wait.Round(time.Second))
	}
	return cmp.Or(l.reason, "it has yet to join")
}

// dirtyBytes is a lower bound for a member that is out, since its doubt is not known yet.
func (p *Pool) dirtyBytes(id int) int64 {
	dirty := p.legs[id].pulse.Dirty[0]
	if p.view.Members[id].Mark.View.IsZero() && !p.view.Active.Has(id) && p.legs[id].pulse.Mark.View.IsZero() {
		return p.view.Size
	}
	for peer := range p.view.Complete.All() {
		dirty = max(dirty, p.legs[peer].pulse.Dirty[id])
	}
	return min(dirty, p.view.Size)
}

// news is what has last been said about the pool.
type news struct {
	pool    wire.ID // seen, before the pool has served
	state   State
	needed  wire.Set
	blocked bool
	members [wire.MaxMembers + 1]MemberState
	queue   []snapshot
	telling bool
}

// announce logs each change of state with its cause, and passes it on.
func (p *Pool) announce() {
	// A member that was clean is complete a moment after it joins.
	if errors.Is(p.err, ErrClosed) || !p.troubled() && !p.settled() {
		return
	}
	n, up, changed := &p.news, p.up(), false
	for id := range wire.Everyone.All() {
		state, why := p.memberState(id, up)
		if !p.view.All().Has(id) {
			state, why = "", ""
		}
		if state == n.members[id] {
			continue
		}
		event := p.log.Info()
		if state == MemberFailed || state == MemberReconnecting {
			event = p.log.Warn()
		}
		if why != "" {
			event = event.Str("cause", why)
		}
		event.Int("member", id).Str("address", p.addressOf(id)).Msgf("member is %s", cmp.Or(state, "removed"))
		n.members[id], changed = state, true
	}
	blocked := p.assembly.blocked && !p.assembled
	if state, why := p.state(up); state != n.state || n.needed != p.assembly.needed || n.blocked != blocked {
		event := p.log.Info()
		if state != Healthy {
			event = p.log.Warn()
		}
		if why != "" {
			event = event.Str("cause", why)
		}
		event.Msgf("pool is %s", state)
		n.state, n.needed, n.blocked, changed = state, p.assembly.needed, blocked, true
	}
	if changed && p.cfg.OnChange != nil {
		p.tell()
	}
}

// maxNews bounds the changes that wait for a slow listener; the oldest are skipped.
const maxNews = 256

func (p *Pool) tell() {
	n := &p.news
	if n.queue = append(n.queue[max(0, len(n.queue)+1-maxNews):], p.snapshot()); n.telling {
		return
	}
	n.telling = true
	p.spawn(func() {
		for len(n.queue) > 0 {
			s := n.queue[0]
			n.queue = n.queue[1:]
			p.mon.Unlock()
			p.cfg.OnChange(s.withPaths())
			p.mon.Lock()
		}
		n.telling = false
	})
}
