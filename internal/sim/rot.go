package sim

// In these scenarios corruption meets one other event, in an otherwise calm pool. That makes
// every block decidable, so no corruption is taken back, and only a lost block may fail.

import (
	"context"
	"slices"
	"time"
)

// settleTime is enough for a member to save all its checksums and clear its intent.
const settleTime = 17 * time.Second

type rotScenario struct {
	name         string
	leastMembers int
	play         func(p *pool)
}

var rotScenarios = []rotScenario{
	{"a good copy is left", 2, (*pool).rotAllButOne},
	{"in doubt after a crash", 2, (*pool).rotInDoubt},
	{"of an alternate", 2, (*pool).rotAlternate},
	{"no good copy is left", 1, (*pool).rotEverywhere},
	{"of the table", 1, (*pool).rotTable},
}

func (w *world) stageRot() {
	possible := slices.DeleteFunc(slices.Clone(rotScenarios), func(s rotScenario) bool { return s.leastMembers > len(w.hosts) })
	scenario := pick(w, possible...)
	w.note("corruption: %s", scenario.name)
	w.count("staged corruption: " + scenario.name)
	p := pick(w, w.pools...)
	p.staged = true
	p.current.write(0, hotSectors, false)
	p.writeDurably()
	scenario.play(p)
	w.converge()
	p.staged = false
}

// writeDurably returns when some requests have ended, and all that they wrote is flushed.
func (p *pool) writeDurably() {
	a := p.current
	for range 1 + p.w.rng.IntN(4) {
		first, n := a.drawRange()
		a.write(first, n, false)
	}
	p.quieten()
}

func (p *pool) quieten() {
	p.w.rt.Sleep(200 * time.Millisecond) // for the bursts to end
	p.current.drain(time.Minute)
	p.current.flush()
	p.current.drain(time.Minute)
}

// spoil flips a bit of a block, or makes a hole of it.
func (s *store) spoil(block int64) {
	if s.w.chance(0.6) {
		s.flip(block)
		return
	}
	s.woundData(&wound{off: blockOffset(block), shown: make([]byte, blockSize), hole: true, plausible: true}, "holes")
}

// rotAllButOne spoils all copies of some blocks but one, which a bad majority must not
// outvote, nor a bad source overwrite.
func (p *pool) rotAllButOne() {
	w := p.w
	good := pick(w, w.hosts...)
	first := p.drawBlock() &^ 1 // so that holes can fill a chunk
	if p.hasSpareCopy() && w.chance(0.5) {
		p.leaveSyncing(good)
	}
	for _, h := range w.hostsBut(good) {
		p.storeOn(h).spoil(first)
		p.storeOn(h).spoil(first + 1)
	}
	if w.chance(0.3) {
		w.load()
		return
	}
	p.current.write(p.current.sectors()-1, 1, false)
	w.load()
	w.rt.Sleep(w.span(5 * time.Millisecond))
	p.current.gateway.crash(false)
	w.keepServed()
	w.rt.Sleep(time.Second)
	p.current.read(int(first)*blockSectors, 1)
}

// leaveSyncing has a member miss a write that changes nothing, and keeps it from catching up.
func (p *pool) leaveSyncing(h *host) {
	a := p.current
	last := a.sectors() - 1
	a.zero(last, 1, true)
	p.quieten()
	p.must(a.open.PauseSync(context.Background(), true))
	h.kill(false)
	a.zero(last, 1, true)
	p.quieten()
	h.start()
	p.awaitSyncing(h)
}

// rotInDoubt corrupts one copy where a crash of all members has left the checksums in doubt.
// Of two members, the other one must have saved the block's checksum. Two others can agree.
func (p *pool) rotInDoubt() {
	w := p.w
	block := p.drawBlock()
	if len(w.hosts) == 2 || w.chance(0.3) {
		w.rt.Sleep(settleTime)
		neighbour := int(block^1) * blockSectors
		if neighbour < p.current.sectors() {
			p.current.write(neighbour, 1, true)
		}
		p.quieten()
	}
	p.crashEverything()
	p.storeOn(pick(w, w.hosts[0], pick(w, w.hosts...))).flip(block)
	w.startAll()
}

// rotAlternate has a member drop a write and stop in order, while the others crash. Its old
// block then matches their stale checksums, but its own checksum knows better.
func (p *pool) rotAlternate() {
	w := p.w
	alternate := pick(w, w.hosts...)
	block := p.drawBlock()
	first := int(block) * blockSectors
	w.rt.Sleep(settleTime)
	s := p.storeOn(alternate)
	old := s.shown(blockOffset(block))
	p.current.write(first, min(blockSectors, p.current.sectors()-first), true)
	p.quieten()
	s.woundData(&wound{off: blockOffset(block), shown: old, plausible: true}, "dropped writes")
	p.current.gateway.crash(false)
	for _, h := range w.hostsBut(alternate) {
		h.kill(false)
	}
	alternate.stop()
	w.until(func() bool { return alternate.proc == nil })
	w.startAll()
}

// crashEverything ends the gateway, and all members in the same way.
func (p *pool) crashEverything() {
	w := p.w
	p.current.gateway.crash(false)
	powerCut := w.chance(0.5)
	for _, h := range w.hosts {
		if powerCut {
			h.powerCut()
		} else {
			h.kill(false)
		}
	}
}

// rotEverywhere loses a block. It must stay bad through partial writes, resyncs and
// crashes, and be good for ever once it has been overwritten.
func (p *pool) rotEverywhere() {
	w := p.w
	block := p.drawBlock()
	sector := int(block) * blockSectors
	for _, h := range w.hosts {
		p.storeOn(h).flip(block)
	}
	p.current.read(sector, 1)
	p.quieten()
	if w.chance(0.5) {
		p.current.write(sector, 1, false)
		p.quieten()
	}
	switch {
	case len(w.hosts) < 4 && w.chance(0.5):
		h := w.addHost()
		w.startAll()
		_, err := p.current.open.AddMember(context.Background(), h.paths())
		p.must(err)
	case w.chance(0.5):
		p.crashEverything()
	}
	w.converge()
	if w.chance(0.7) {
		p.crashEverything()
	}
}

// rotTable spoils one copy of a page of a stopped member's table or, if there is another
// member to ask, both.
func (p *pool) rotTable() {
	w := p.w
	h := pick(w, w.hosts...)
	s := p.storeOn(h)
	h.stop()
	w.until(func() bool { return h.proc == nil })
	l := s.layout()
	block := p.drawBlock()
	if len(w.hosts) > 1 && w.chance(0.5) {
		w.count("both copies of a table sector lost")
		s.flipInTable(l, block, 0)
		s.flipInTable(l, block, 1)
	} else {
		s.woundTable(&wound{off: l.pageCopy(block, s.weakCopy), shown: make([]byte, blockSize), hole: true}, "holes")
		s.flip(block)
	}
	w.converge()
	w.rt.Sleep(settleTime)
}
