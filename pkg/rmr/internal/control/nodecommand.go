package control

import (
	"context"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Answer is one member's answer to a user's command.
type Answer struct {
	Member int
	Data   []byte
	Err    error
}

// CommandNodes passes a user's command to every member's node, and collects the answers.
func (c *Controller) CommandNodes(ctx context.Context, payload []byte) (answers []Answer, err error) {
	p := c.pool
	err = commands{p, c.views}.whenSteady(ctx, func() error {
		v := p.view
		var data [wire.MaxMembers + 1]wire.Command
		failures := p.Tasks.Each(v.All(), func(id int) error {
			to := p.Roster.Target(&v, id)
			if to.Node == nil {
				return fmt.Errorf("out of reach: %s", p.outline().WhyOut(id))
			}
			return p.Calls.Ask(to, survey.Question{
				Op: wire.OpCommand, View: v.ID, Body: &wire.Command{Data: payload}, Answer: &data[id],
				Abort: func() bool { return ctx.Err() != nil },
			})
		})
		for id := range v.All().All() {
			answers = append(answers, Answer{id, data[id].Data, failures[id]})
		}
		return ctx.Err()
	})
	return answers, err
}
