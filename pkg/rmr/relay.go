package rmr

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/relay"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// The errors of [Relay.Send].
var (
	// ErrNoHolder means that no gateway holds the pool, as far as the members that answer know.
	ErrNoHolder = relay.ErrNoHolder
	// ErrOutcomeUnknown means that the holder may have got a command, and its answer has not come.
	ErrOutcomeUnknown = relay.ErrOutcomeUnknown
)

// Relay sends commands to whichever client holds a pool. A member passes each on, over the
// session that the holder has to it already. Its methods are safe for concurrent use.
type Relay struct{ sender *relay.Sender }

// Relay dials the named members in the background, and keeps its sessions until it is
// closed. It disturbs no gateway, and stays with the first pool of that name that it finds.
func (c *Client) Relay(name string, members [][]rtrs.Addr) (*Relay, error) {
	s, err := survey.Open(c.surveyOf(name, members))
	if err != nil {
		return nil, err
	}
	return &Relay{c.relays.NewSender(s)}, nil
}

// Send gives a command to the holder's [PoolConfig.OnRelay], at most once, and returns
// the answer. That takes four round trips, and 25 ms more while a member is silent.
// The command and the answer have at most 64 KiB each.
//
// An error is [ErrOutcomeUnknown], or has the text of the handler's own error, or else
// means that no handler has seen the command. If a daemon is too old, the error names it.
func (r *Relay) Send(ctx context.Context, command []byte) (answer []byte, err error) {
	return r.sender.Send(ctx, command)
}

// Close gives the sessions back. Call it before the client's Close.
func (r *Relay) Close() { r.sender.Close() }
