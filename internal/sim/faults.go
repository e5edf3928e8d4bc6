package sim

import (
	"cmp"
	"time"
)

// fault is one thing that can go wrong, or that an operator can do. It is aimed at
// a pool's store on a host, and may ignore either.
type fault struct {
	name   string
	reach  reach
	strike func(p *pool, h *host)
}

// reach says to what a fault can be confined.
type reach int

const (
	anywhere reach = iota
	oneHost
	oneDisk
)

// crashFaults is the number of faults at the head of the table that end a process.
const crashFaults = 5

// powerCuts is the place in the table of the two faults that cut the power.
const powerCuts = 2

var faults = []fault{
	{"kill", oneHost, killHost},
	{"stop", oneHost, stopHost},
	{"power cut", oneHost, cutPower},
	{"blackout", anywhere, blackout},
	{"gateway crash", anywhere, crashGateway},
	{"gateway stop", anywhere, stopGateway},
	{"half-sent writes", anywhere, halfSend},
	{"rival", anywhere, startRival},
	{"partition", oneHost, partition},
	{"peer partition", oneHost, partitionPeers},
	{"path cut", anywhere, cutPath},
	{"disk error", oneDisk, failDisk},
	{"bad sector", oneDisk, spoilSector},
	{"stuck disk", oneDisk, stickDisk},
	{"full disk", oneDisk, fillDisk},
	operationFault,
}

var operationFault = fault{"operation", anywhere, operate}

// strike draws one of the plan's faults, if the budget allows.
func (w *world) strike(p *pool, h *host) {
	if !w.stormy || w.plan.budget == 0 {
		return
	}
	w.plan.budget--
	f := pick(w, w.plan.faults...)
	w.count("faults: " + f.name)
	if w.chance(w.plan.aim / 2) {
		w.armTrap()
	}
	f.strike(p, cmp.Or(w.plan.victim, h))
	w.load()
}

// later runs f after a while, unless the faults have stopped by then.
func (w *world) later(limit time.Duration, f func()) {
	d := w.span(limit)
	w.spawn(func() {
		calmed := w.within(d, func() bool { return !w.stormy })
		if calmed {
			return
		}
		if w.chance(w.plan.aim) {
			w.armTrap()
		}
		f()
		w.load()
	})
}
