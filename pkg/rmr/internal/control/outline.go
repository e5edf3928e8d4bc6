package control

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// outline is a picture without what only the watcher knows.
func (s *state) outline() *survey.Picture {
	p := &survey.Picture{
		Shape: s.shape, View: s.view, Serving: s.serving, Ended: s.Tasks.Err(), Reason: s.outage.reason, Needed: s.outage.needed,
		Up: s.view.Active &^ s.suspects, Maintenance: s.view.Disabled &^ s.edits.enable,
	}
	p.Shape.Pool = s.Nodes.Pool()
	witnessIsIn := !s.witnessIsOut() && !s.view.WitnessOut
	if !s.serving || witnessIsIn {
		p.Up |= s.view.Witnesses() &^ s.view.Disabled
	}
	if !s.serving {
		p.Up &= s.outage.usable()
	}
	if s.outage.standingBy && s.outage.census != nil {
		p.StandingBy = true
		p.Holder = s.outage.census.Holder()
	}
	if s.served && p.Ended == nil {
		p.Holder = s.cfg.Host
	}
	s.Roster.Draw(p)
	s.drawSlow(p)
	return p
}

func (s *state) drawSlow(p *survey.Picture) {
	for id := range (p.Up & s.view.Complete).All() {
		p.Rows[id].Slow = s.slow[id]
	}
	for id := range (s.aside &^ s.view.Active).All() {
		row := &p.Rows[id]
		row.Slow = s.slow[id]
		row.SetOut("it is set aside until it keeps up: "+row.Slow, true)
	}
}

// usable returns the members that would count in the next attempt.
func (o *outage) usable() wire.Set {
	if o.census == nil {
		return 0
	}
	return o.census.Trusted &^ o.failed
}
