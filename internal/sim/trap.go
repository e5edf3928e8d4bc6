package sim

// trap strikes in the middle of whatever the last fault has set going: a drop, a
// join, a resync or an assembly.
type trap struct {
	on   trigger
	left int
}

type trigger int

const (
	onFrame trigger = iota
	onDiskCall
	onDurableWrite
)

// longestFuse is about how many events of each kind a join or an assembly takes.
var longestFuse = [...]int{onFrame: 80, onDiskCall: 20, onDurableWrite: 24}

func (w *world) armTrap() {
	w.trap.on = pick(w, onFrame, onDiskCall, onDurableWrite, onDurableWrite)
	w.trap.left = 1 + w.rng.IntN(longestFuse[w.trap.on])
}

// stepTrap counts an event, which happens on a store or, if that is nil, on the network.
func (w *world) stepTrap(on trigger, s *store) {
	t := &w.trap
	if !w.stormy || t.left == 0 || t.on != on {
		return
	}
	t.left--
	if t.left > 0 {
		return
	}
	if s == nil || w.chance(0.3) {
		s = pick(w, pick(w, w.hosts...).stores...)
	}
	w.count("aimed faults")
	w.spawn(func() { w.strike(s.pool, s.host) })
}
