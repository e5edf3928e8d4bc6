package rmr

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// MaxCommand is the greatest length of a command, and of an answer to one.
const MaxCommand = wire.MaxPiece

// Answer is one member's answer to a command.
type Answer struct {
	Member int
	Data   []byte
	Err    error
}

// Command passes payload to the OnCommand function of every member's node, and
// collects the answers. A member has the I/O time-out to answer.
func (p *Pool) Command(ctx context.Context, payload []byte) (answers []Answer, err error) {
	if len(payload) > MaxCommand {
		return nil, p.errorf("a command of %d bytes: the limit is %d", len(payload), MaxCommand)
	}
	all, err := p.control.CommandNodes(ctx, payload)
	for _, answer := range all {
		answers = append(answers, Answer(answer))
	}
	return answers, err
}
