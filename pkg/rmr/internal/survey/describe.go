package survey

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// look takes one census, and gives every node the whole time-out.
func (s *Survey) look() (*plan.Census, error) {
	c, _, err := s.Roster.Census(new(wire.View), new(Cursor), s.Clock.Timeout)
	return &c, err
}

// Describe passes use a picture of the pool, while its links are still open. It
// disturbs no gateway, and a pool that nobody serves is waiting.
func Describe(ctx context.Context, cfg Config, use func(*Picture)) error {
	return visit(ctx, cfg, func(s *Survey) error {
		c, err := s.look()
		if err != nil {
			return err
		}
		s.Roster.CheckAddresses(&c.View, c.Present)
		p := s.picture(c)
		s.Tasks.Unlocked(func() { use(p) })
		return nil
	})
}

func (s *Survey) picture(c *plan.Census) *Picture {
	v := &c.View
	p := &Picture{Shape: c.Shape, View: *v, Holder: c.Holder(), Maintenance: v.Disabled, Reason: "no gateway is serving it"}
	witness := v.Witnesses() & c.Voters &^ v.Disabled
	p.Up = v.Active&c.Trusted | witness
	if p.Holder != "" {
		joined := joinedMembers(c)
		p.Serving = plan.CanDrop(v, v.Active&^joined)
		p.Reason = "its gateway is waiting for members"
		if p.Serving {
			p.Up = v.Active & joined
		}
		if p.Serving && !v.WitnessOut {
			p.Up |= witness
		}
	}
	if short := c.Quorum(c.Present, v.Disabled|c.Outdated); short != nil && !p.Serving {
		p.Needed = short.Needed
		p.Reason += "; " + short.Error()
	}
	if v.GatewayNeeds.Has(wire.UnfinishedClone) {
		p.Serving = false
		p.Reason = plan.ErrUnfinished.Error()
	}
	s.Roster.Draw(p)
	return p
}

func joinedMembers(c *plan.Census) (ids wire.Set) {
	for id := range c.Present.All() {
		if c.Reports[id].Joined {
			ids |= wire.One(id)
		}
	}
	return ids
}

// Trial says whether one member could be reached from another, or from this host.
type Trial struct {
	From    int // 0 for this host
	To      int
	Address string
	Err     error
}

// Reach tries every member from here, and from each member that answers.
func Reach(ctx context.Context, cfg Config) (trials []Trial, err error) {
	err = visit(ctx, cfg, func(s *Survey) error {
		c, err := s.look()
		if err != nil {
			return err
		}
		p := s.picture(c)
		for id := range c.View.All().All() {
			trial := Trial{To: id, Address: p.Rows[id].Address}
			if !c.Present.Has(id) {
				trial.Err = errors.New(p.WhyOut(id))
			}
			trials = append(trials, trial)
		}
		var byMember [wire.MaxMembers + 1][]Trial
		s.Tasks.Each(c.Present&c.View.Data(), func(from int) error {
			for to := range (c.View.Data() &^ wire.One(from)).All() {
				byMember[from] = append(byMember[from], Trial{from, to, c.View.Members[to].Addr, s.reach(&c.View, from, to)})
			}
			return nil
		})
		for _, some := range byMember {
			trials = append(trials, some...)
		}
		return nil
	})
	return trials, err
}

func (s *Survey) reach(v *wire.View, from, to int) error {
	var answer wire.Reach
	err := s.Calls.Ask(s.Roster.Target(v, from), Question{
		Op: wire.OpReach, Body: &wire.Reach{Peers: wire.One(to), Members: v.Members}, Answer: &answer,
	})
	if err != nil {
		return err
	}
	if !answer.Peers.Has(to) {
		return errors.New(answer.Problems[to])
	}
	return nil
}
