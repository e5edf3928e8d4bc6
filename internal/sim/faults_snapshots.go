package sim

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

var unansweredFault = fault{"unanswered record", anywhere, leaveUnanswered}

// leaveUnanswered has a write to the snapshots' space fail although the members take it: their answers
// are lost until the gateway gives up. The pool then goes on for a moment, and often the gateway crashes.
func leaveUnanswered(p *pool, _ *host) {
	w := p.w
	a := p.current
	if !a.alive() || p.album.undecided {
		return
	}
	const outage = 9 * time.Second
	p.album.onWrite = func() {
		for _, h := range w.hosts {
			w.cuts = append(w.cuts, cut{from: h.name, to: a.gateway.name, fate: rtrs.MemFate{Lose: true}, until: w.rt.Elapsed() + outage})
		}
	}
	a.operate(pick(w, a.takeSnapshot, a.takeSnapshot, a.deleteSnapshot, a.rollBackToSnapshot))
	w.rt.Sleep(time.Second)
	p.album.onWrite = nil
	w.poll(3*outage, func() bool { return p.album.calls == 0 && a.status().State == rmr.Healthy || !w.stormy })
	if !w.stormy || !a.alive() {
		return
	}
	a.burst()
	w.rt.Sleep(100 * time.Millisecond)
	if w.stormy && w.chance(0.7) {
		crashGateway(p, nil)
	}
}

// noteDurableWrite springs the album's trap, if a write goes to the snapshots' space.
func (s *store) noteDurableWrite(e extent) {
	spring := s.pool.album.onWrite
	if spring == nil || !s.w.stormy {
		return
	}
	if info := s.info(); e.off >= dataOffset+info.Size && e.off < dataOffset+info.Size+info.SnapshotBytes && s.w.chance(0.5) {
		s.pool.album.onWrite = nil
		spring()
	}
}
