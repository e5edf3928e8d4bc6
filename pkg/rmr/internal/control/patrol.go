package control

import (
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// maxFormer bounds the addresses that the patrol keeps trying; the oldest are given up.
const maxFormer = 16

// patrol looks at the addresses that no member uses, for the operator's sake alone. It
// tells a store that has been replaced or removed that it no longer counts, and finds
// the members whose recorded addresses are obsolete.
type patrol struct {
	*state
	// former holds the addresses at which a former member's store may turn up.
	former []string
}

func (p *patrol) run() {
	p.Tasks.Until(func() bool { return p.serving || p.Tasks.Stopped() })
	for _, n := range p.Nodes.All() {
		if !p.Roster.Uses(n) {
			p.remember(n.Link.Addr())
		}
	}
	p.round()
	p.Tasks.Every(p.Clock.Pace*2/5, p.round)
}

func (p *patrol) remember(addr string) {
	if slices.Contains(p.former, addr) {
		return
	}
	if len(p.former) == maxFormer {
		p.former = p.former[1:]
	}
	p.former = append(p.former, addr)
}

func (p *patrol) round() {
	if !p.serving {
		return
	}
	p.Roster.CheckAddresses(&p.view, p.view.Active)
	for _, addr := range slices.Clone(p.former) {
		if err := p.Nodes.Briefly(addr, p.tellReplaced); err == nil {
			p.former = slices.DeleteFunc(p.former, func(other string) bool { return other == addr })
		}
	}
}

// tellReplaced returns nil once there is nothing more to do at the node.
func (p *patrol) tellReplaced(n *survey.Node) error {
	report, err := p.Calls.Probe(n)
	if wire.CodeOf(err) == wire.NoStore {
		return nil
	}
	if err != nil {
		return err
	}
	v := p.view
	former := report.Shape.Pool == p.shape.Pool && v.Find(report.Store) == 0 && !report.State.View.ID.IsZero()
	if !former || report.State.Replaced || !report.Can.Has(wire.NotesReplacement) {
		return nil
	}
	return p.Calls.Ask(survey.Target{Node: n, Store: report.Store}, survey.Question{Op: wire.OpReplaced, View: v.ID, Body: &v})
}
