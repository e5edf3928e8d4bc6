package sim

// These scenarios check P7. In some a member only looks slow, and must be left alone. In
// the others it is slow, and must be named, avoided, set aside or taken back. No other
// fault strikes meanwhile, so the simulator knows the right outcome.

import (
	"context"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	// verdictTime is ample for the ten rounds after which a gateway judges its members.
	verdictTime = 20 * time.Second
	// returnTime is ample for a member to join once it may.
	returnTime = 5 * time.Second
	// slowDelay is well above the floor for a long wait, and above any noise.
	slowDelay = 60 * time.Millisecond
)

// slowScene is a pool, the host whose member is or looks slow, and the clients that show it.
type slowScene struct {
	*pool
	host *host
	// over ends the clients.
	over bool
}

func (w *world) slowDown() {
	s := &slowScene{pool: w.pools[0], host: pick(w, w.hosts...)}
	s.must(s.current.open.SetSyncRate(context.Background(), 0))
	if w.chance(0.15) {
		s.slowIntoStorm()
		return
	}
	scene := pick(w, s.evenlySlow, s.belowTheFloor, s.oneStall, s.slowResync, s.slowReads, s.slowLink)
	if s.canSpareOne() && w.chance(0.75) {
		scene = pick(w, s.fewWrites, s.slowLink, s.slowDisk, s.copyNeeded, s.copyNeeded)
	}
	scene()
	s.over = true
	w.converge()
}

func (s *slowScene) canSpareOne() bool { return len(s.w.hosts) > 2 && s.hasSpareCopy() }

func (s *slowScene) member() rmr.MemberStatus { return memberOn(s.current.status(), s.host) }

func (s *slowScene) named() bool { return s.member().Slow }

func (s *slowScene) out() bool {
	state := s.member().State
	return state != rmr.MemberNormal && state != rmr.MemberSyncing
}

func (s *slowScene) in() bool { return !s.out() }

func (s *slowScene) anyBlamed() bool {
	for _, m := range s.current.status().Members {
		if m.Slow || m.State == rmr.MemberFailed {
			return true
		}
	}
	return false
}

// never fails the run if something happens within d. It looks each second, and a member
// that is named or set aside stays so for longer.
func (s *slowScene) never(d time.Duration, happens func() bool, what string) {
	happened := s.w.poll(d, happens)
	if happened {
		s.fail("P7: %s: %+v", what, s.current.status().Members)
	}
}

// soon fails the run unless something happens within d.
func (s *slowScene) soon(d time.Duration, happens func() bool, otherwise string) {
	happened := s.w.poll(d, happens)
	if !happened {
		s.fail("P7: %s: %+v", otherwise, s.current.status().Members)
	}
}

// keepWriting starts a client that writes one sector over and over, with a pause after each
// answer. It rests while the member is out, which only saves the simulator's time.
func (s *slowScene) keepWriting(pause time.Duration) {
	w := s.w
	resting := func() bool { return !s.current.alive() || s.out() }
	w.spawn(func() {
		for !s.over && !w.failed() {
			if resting() {
				w.rt.Sleep(200 * time.Millisecond)
				continue
			}
			s.current.write(0, 1, false)
			s.current.drain(time.Minute)
			w.rt.Sleep(pause)
		}
	})
}

// evenlySlow gives all members slow disks under a deep queue. The slowest collects the backlog.
func (s *slowScene) evenlySlow() {
	w := s.w
	w.count("slowness: all disks alike")
	for _, h := range w.hosts {
		h.brake.writeTime = slowDelay
	}
	s.host.brake.writeTime += slowDelay / 5
	w.spawn(func() {
		for sector := 0; !s.over && !w.failed(); w.rt.Sleep(slowDelay / 2) {
			if s.current.inFlight < 16 {
				s.current.write(sector%hotSectors, 1, false)
				sector++
			}
		}
	})
	s.never(verdictTime, s.anyBlamed, "a member is blamed although all disks are about as slow")
}

func (s *slowScene) belowTheFloor() {
	w := s.w
	w.count("slowness: below the floor")
	preemption := w.rt.Preemption
	w.rt.Preemption = 0 // it could add up to a long wait
	s.host.brake.lag = 4 * time.Millisecond
	s.keepWriting(100 * time.Millisecond)
	s.never(verdictTime, s.anyBlamed, "a member is blamed for a few milliseconds")
	w.rt.Preemption = preemption
}

func (s *slowScene) oneStall() {
	w := s.w
	w.count("slowness: one stall")
	s.keepWriting(100 * time.Millisecond)
	w.rt.Sleep(w.span(verdictTime))
	s.storeOn(s.host).stuckUntil = w.rt.Elapsed() + 3500*time.Millisecond
	s.never(verdictTime, s.anyBlamed, "a member is blamed for one stall")
}

func (s *slowScene) slowResync() {
	s.w.count("slowness: during a resync")
	s.w.fallBehind(s.host)
	s.host.brake.lag = slowDelay
	s.keepWriting(0)
	s.never(verdictTime, s.anyBlamed, "a member is blamed during a resync")
}

func (s *slowScene) fewWrites() {
	s.w.count("slowness: few writes")
	s.host.brake.lag = slowDelay
	s.keepWriting(4 * slowDelay)
	s.soon(verdictTime, s.named, "the slow member is not named")
	s.never(verdictTime/2, s.out, "a copy is given up although writes seldom wait")
}

func (s *slowScene) slowReads() {
	w := s.w
	w.count("slowness: reads")
	s.host.brake.lag = slowDelay
	began := w.rt.Elapsed()
	var waited time.Duration
	w.spawn(func() {
		for !s.over && !w.failed() {
			asked := w.rt.Elapsed()
			s.current.read(0, hotSectors) // a long read ends a member's run sooner
			s.current.drain(time.Minute)
			if took := w.rt.Elapsed() - asked; took >= slowDelay {
				waited += took
			}
			w.rt.Sleep(slowDelay / 2)
		}
	})
	s.soon(2*verdictTime, s.named, "the member that reads slowly is not named")
	s.never(verdictTime/4, s.out, "a copy is given up although reads can go elsewhere")
	if all := w.rt.Elapsed() - began; waited > all/10 {
		s.fail("P7: reads have waited for the slow member for %v of %v", waited, all)
	}
}

// drag has writes wait for the member, and reports whether it has rightly been set aside.
func (s *slowScene) drag(b brake) (aside bool) {
	s.host.brake = b
	s.keepWriting(slowDelay / 6)
	s.soon(2*verdictTime, s.named, "the member that drags the pool down is not named")
	if s.w.plan.keepSlow || !s.canSpareOne() {
		s.w.count("slow members that had to stay")
		s.never(verdictTime/2, s.out, "a member is set aside that must stay")
		return false
	}
	s.w.count("slow members set aside")
	s.soon(verdictTime, s.out, "the member that drags the pool down is not set aside")
	return !s.w.failed()
}

func (s *slowScene) drawSlowLink() brake {
	return pick(s.w, brake{lag: slowDelay}, brake{stopAndGo: true})
}

func (s *slowScene) slowLink() {
	aside := s.drag(s.drawSlowLink())
	if !aside {
		return
	}
	s.never(verdictTime, s.in, "a member is taken back although it is as slow as ever")
	s.host.brake = brake{}
	s.soon(verdictTime, s.in, "a member that keeps up is not taken back")
}

// slowDisk cannot show while its member is aside, so that member must return ever more rarely.
func (s *slowScene) slowDisk() {
	aside := s.drag(brake{writeTime: slowDelay})
	if !aside {
		return
	}
	s.w.count("relapses of a slow member")
	s.soon(verdictTime, s.in, "a member with a quick link gets no second chance")
	s.soon(2*verdictTime, s.out, "the member that is slow again is not set aside")
	s.never(verdictTime, s.in, "a member that was slow again is taken back as soon as before")
}

// copyNeeded kills another member, so that the slow one's copy can no longer be spared.
func (s *slowScene) copyNeeded() {
	aside := s.drag(s.drawSlowLink())
	if !aside {
		return
	}
	s.w.count("slow members that were needed again")
	s.host.brake = brake{lag: slowDelay} // so that the join is prompt
	pick(s.w, s.w.hostsBut(s.host)...).kill(false)
	s.soon(returnTime, s.in, "a member stays aside although its copy is needed")
}

// slowIntoStorm leaves the member slow, so that the storm's faults strike while it is
// being set aside, or soon after. Only the other promises are checked.
func (s *slowScene) slowIntoStorm() {
	w := s.w
	w.count("storms with a slow member")
	s.host.brake = pick(w, s.drawSlowLink(), brake{writeTime: slowDelay})
	s.keepWriting(slowDelay / 6)
	deadline := w.rt.Elapsed() + verdictTime
	for !s.named() && w.rt.Elapsed() < deadline {
		w.rt.Sleep(slowDelay)
	}
	w.spawn(func() {
		w.within(2*verdictTime, func() bool { return !s.host.braked() })
		s.over = true
	})
}
