package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// relayPatience is how long a call that may have started goes on trying to reach the
	// daemon, and absencePatience how long if the daemon is said not to run.
	relayPatience   = 15 * time.Second
	absencePatience = 2 * time.Second
	retryPause      = 50 * time.Millisecond
	closePatience   = time.Second
	openAttempts    = 3
)

// Carrier takes a message to a [RelayServer], and brings back the answer. Its error matches
// [ErrNotRunning] if there is no daemon, and [ErrWentAway] if the message or its answer was lost.
type Carrier func(ctx context.Context, message []byte) ([]byte, error)

// relayClient makes calls through a carrier.
type relayClient struct {
	carry Carrier
	from  string
	used  atomic.Bool
	turn  chan struct{} // holds a token while a segment is under way
}

// Relayed returns a socket whose calls go through a carrier. from names the caller in the daemon's log.
func Relayed(carry Carrier, from string) Socket {
	return Socket{relay: &relayClient{carry: carry, from: from, turn: make(chan struct{}, 1)}}
}

// IsRelayed reports whether the socket comes from [Relayed].
func (s Socket) IsRelayed() bool { return s.relay != nil }

// Used reports whether any call on a relayed socket may have started.
func (s Socket) Used() bool { return s.relay.used.Load() }

// exchange makes a call, passes its progress on, and returns the reply.
func (r *relayClient) exchange(ctx context.Context, c call, progress Progress) (reply, error) {
	if len(c.Request) > maxRelayedRequest/2 {
		return reply{}, fmt.Errorf("a request of %d bytes cannot be relayed; the limit is %d", len(c.Request), maxRelayedRequest/2)
	}
	ticket, err := r.open(ctx, step{Step: stepOpen})
	if err != nil {
		return reply{}, err
	}
	defer r.close(ctx, ticket)

	r.used.Store(true)
	last, err := r.follow(ctx, step{Step: stepRun, Ticket: ticket, Call: &c, From: r.from}, progress)
	switch {
	case err != nil && ctx.Err() != nil:
		return reply{}, gaveUp(ctx)
	case err != nil:
		// The cause is only quoted, since ErrNotRunning would say that the call reached nobody.
		return reply{}, fmt.Errorf("%w (%s), so the outcome is unknown; check with `status` before you run the command again", ErrWentAway, err.Error())
	}
	return last, nil
}

func (r *relayClient) open(ctx context.Context, opening step) (ticket string, err error) {
	var result stepResult
	for range openAttempts {
		result, err = takeStep(ctx, r.carry, opening)
		if !errors.Is(err, ErrWentAway) {
			return result.Ticket, err
		}
	}
	return "", fmt.Errorf("%s; the command was not sent", err.Error())
}

// close works after an interrupt too. If it fails, the lease runs out.
func (r *relayClient) close(ctx context.Context, ticket string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closePatience)
	defer cancel()
	_, _ = takeStep(ctx, r.carry, step{Step: stepClose, Ticket: ticket})
}

// follow repeats the step that runs a call until it has the whole reply.
func (r *relayClient) follow(ctx context.Context, run step, progress Progress) (last reply, err error) {
	var encoded []byte
	for {
		run.Offset = len(encoded)
		result, err := takeStep(ctx, r.carryWithRetries, run)
		if err != nil {
			return last, err
		}
		if result.Ticket != run.Ticket {
			return last, errors.New("the one that answers now does not know the command")
		}
		if result.Progress != nil && progress != nil {
			progress(result.Progress[0], result.Progress[1])
		}
		encoded = append(encoded, result.Piece...)
		if len(encoded) > maxRelayedReply {
			return last, errors.New("its answer is too long")
		}
		if result.Length > 0 && len(encoded) >= result.Length {
			err := json.Unmarshal(encoded, &last)
			return last, err
		}
	}
}

// carryWithRetries is a [Carrier] that repeats a message until it is answered, or has failed for too long.
func (r *relayClient) carryWithRetries(ctx context.Context, message []byte) ([]byte, error) {
	start := time.Now()
	for {
		answer, err := r.carry(ctx, message)
		patience := relayPatience
		if errors.Is(err, ErrNotRunning) {
			patience = absencePatience
		}
		if err == nil || ctx.Err() != nil || time.Since(start) >= patience {
			return answer, err
		}
		time.Sleep(retryPause)
	}
}

func takeStep(ctx context.Context, carry Carrier, next step) (result stepResult, err error) {
	message, err := json.Marshal(next)
	if err != nil {
		return result, err
	}
	answer, err := carry(ctx, message)
	if err != nil {
		return result, err
	}
	err = json.Unmarshal(answer, &result)
	return result, err
}
