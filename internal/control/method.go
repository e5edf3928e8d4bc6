package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/rs/zerolog"
)

// Method names a call and fixes the types of its request and answer, which travel as JSON:
//
//	const Grow = control.Method[GrowRequest, control.None]("grow")
type Method[Request, Answer any] string

// ErrWentAway means that a call may or may not have been carried out.
var ErrWentAway = errors.New("the daemon went away before it answered")

// ErrUnknownMethod means that the daemon is older than the caller. Test for it with [Is].
var ErrUnknownMethod = errors.New("the daemon does not know the command")

// Is reports whether a call has failed with target. It goes by the text, which is
// all that arrives of a handler's error.
func Is(err, target error) bool { return err != nil && strings.Contains(err.Error(), target.Error()) }

// None is the request or answer of a call that has none.
type None struct{}

// Progress hears how far a call has come.
type Progress func(done, total int64)

// Mux holds a daemon's handlers. Its zero value is ready; fill it before [Listen].
type Mux struct {
	Log zerolog.Logger // for a handler's panic
	// Refusal, if set, answers the methods that have no handler.
	Refusal error

	handlers map[string]handler
	streams  map[string]streamHandler
}

type handler func(context.Context, json.RawMessage, Progress) (json.RawMessage, error)

type call struct {
	Method  string          `json:"method"`
	Request json.RawMessage `json:"request"`
}

type reply struct {
	Progress *[2]int64       `json:"progress,omitempty"`
	Error    *string         `json:"error,omitempty"`
	Answer   json.RawMessage `json:"answer,omitempty"`
	// OutcomeUnknown goes with an Error, if the handler has panicked.
	OutcomeUnknown bool `json:"outcome_unknown,omitempty"`
}

// err needs an Error.
func (r reply) err() error {
	if r.OutcomeUnknown {
		return unknownOutcome(*r.Error)
	}
	return errors.New(*r.Error)
}

// Handle has f answer the method. Its context ends when the caller hangs up or
// the server closes. Its Progress never blocks. Only the text of its error
// reaches the caller.
func (m Method[Request, Answer]) Handle(mux *Mux, f func(context.Context, Request, Progress) (Answer, error)) {
	if mux.handlers == nil {
		mux.handlers = map[string]handler{}
	}
	mux.handlers[string(m)] = func(ctx context.Context, raw json.RawMessage, progress Progress) (json.RawMessage, error) {
		var request Request
		if err := json.Unmarshal(raw, &request); err != nil {
			return nil, fmt.Errorf("the daemon cannot read the %s request: %w", m, err)
		}
		answer, err := f(ctx, request, progress)
		if err != nil {
			return nil, err
		}
		return json.Marshal(answer)
	}
}

// Call asks the daemon at s, and waits until it answers or ctx ends. progress
// may be nil. The error is [ErrNotRunning] if the call reached nobody.
func (m Method[Request, Answer]) Call(ctx context.Context, s Socket, request Request, progress Progress) (answer Answer, err error) {
	raw, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	last, err := s.call(ctx, call{string(m), raw}, progress)
	if err != nil {
		return answer, err
	}
	if last.Error != nil {
		return answer, last.err()
	}
	err = json.Unmarshal(last.Answer, &answer)
	return answer, err
}

func (s Socket) call(ctx context.Context, c call, progress Progress) (reply, error) {
	if s.IsRelayed() {
		return s.relay.exchange(ctx, c, progress)
	}
	conn, err := dial(ctx, s.Path)
	if err != nil {
		return reply{}, err
	}
	defer conn.Close()
	stopWatching := context.AfterFunc(ctx, func() { conn.Close() })
	defer stopWatching()

	last, err := exchange(conn, c, progress)
	switch {
	case err != nil && ctx.Err() != nil:
		return reply{}, gaveUp(ctx)
	case err != nil:
		return reply{}, fmt.Errorf("%w (%w); see its log, and run the command again", ErrWentAway, err)
	}
	return last, nil
}

// gaveUp is the error of a call that was sent, and whose context has ended.
func gaveUp(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return fmt.Errorf("gave up waiting for the daemon: %w; the command may still be carried out, so check with `status`", ctx.Err())
	}
	return fmt.Errorf("gave up waiting for the daemon: %w", ctx.Err())
}

// exchange sends a call, passes its progress on, and returns the last reply.
func exchange(conn net.Conn, c call, progress Progress) (reply, error) {
	if err := json.NewEncoder(conn).Encode(c); err != nil {
		return reply{}, err
	}
	replies := json.NewDecoder(conn)
	for {
		var r reply
		if err := replies.Decode(&r); err != nil {
			return reply{}, err
		}
		if r.Progress == nil {
			return r, nil
		}
		if progress != nil {
			progress(r.Progress[0], r.Progress[1])
		}
	}
}
