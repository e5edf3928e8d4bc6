package control

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Admit decides whether a caller on another host may use a method. from is the caller's own claim.
type Admit func(method, from string) error

// RelayServer answers the calls that come from other hosts. At rest it has no goroutine.
type RelayServer struct {
	mux     *Mux
	admit   Admit
	tunnels *tunnelServer

	mu    sync.Mutex
	calls map[string]*relayedCall // by ticket
	// held counts those, and the closed ones whose handlers have not returned.
	held int
}

type relayedCall struct {
	ctx      context.Context
	cancel   context.CancelFunc
	lease    *time.Timer
	started  bool // the server's lock guards it
	progress atomic.Pointer[[2]int64]

	ended chan struct{}
	reply []byte // encoded; set before ended
}

// NewRelayServer serves those of mux's methods and streams that admit lets through.
func NewRelayServer(mux *Mux, admit Admit) *RelayServer {
	tunnels := &tunnelServer{mux: mux, admit: admit, tunnels: map[string]*servedTunnel{}}
	return &RelayServer{mux: mux, admit: admit, tunnels: tunnels, calls: map[string]*relayedCall{}}
}

// Answer takes a message from a [Carrier]. It returns within a moment, however long the call takes.
func (s *RelayServer) Answer(message []byte) ([]byte, error) {
	if isSegment(message) {
		return s.tunnels.answer(message)
	}
	if len(message) > maxRelayedRequest {
		return nil, fmt.Errorf("a relayed command of %d bytes: the limit is %d", len(message), maxRelayedRequest)
	}
	var next step
	if err := json.Unmarshal(message, &next); err != nil {
		return nil, fmt.Errorf("the daemon cannot read a relayed command: %w", err)
	}
	result, err := s.take(next)
	if err != nil {
		return nil, err
	}
	return json.Marshal(result)
}

func (s *RelayServer) take(next step) (stepResult, error) {
	switch next.Step {
	case stepOpen:
		return s.open()
	case stepRun:
		return s.run(next)
	case stepTunnel:
		return s.tunnels.open(next.From)
	case stepClose:
		s.tunnels.close(next.Ticket)
		s.close(next.Ticket)
		return stepResult{}, nil
	}
	return stepResult{}, unknownMethod(next.Step)
}

func (s *RelayServer) open() (stepResult, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held == maxRelayedCalls {
		return stepResult{}, fmt.Errorf("the daemon is busy with %d commands from other hosts; try again later", maxRelayedCalls)
	}
	ticket := rand.Text()
	c := &relayedCall{ended: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.lease = time.AfterFunc(relayLease, func() { s.close(ticket) })
	s.calls[ticket] = c
	s.held++
	return stepResult{Ticket: ticket}, nil
}

func (s *RelayServer) run(next step) (stepResult, error) {
	if next.Call == nil {
		return stepResult{}, errors.New("a relayed command names no method")
	}
	c := s.start(next)
	if c == nil {
		return stepResult{}, nil
	}
	result := stepResult{Ticket: next.Ticket}
	select {
	case <-c.ended:
		if next.Offset < 0 || next.Offset >= len(c.reply) {
			return stepResult{}, fmt.Errorf("offset %d is outside the reply", next.Offset)
		}
		rest := c.reply[next.Offset:]
		result.Length = len(c.reply)
		result.Piece = rest[:min(len(rest), relayPiece)]
	case <-time.After(relayWait):
	}
	result.Progress = c.progress.Load()
	return result, nil
}

// start renews a ticket's lease, and starts its call the first time. It returns nil for an unknown ticket.
func (s *RelayServer) start(next step) *relayedCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.calls[next.Ticket]
	if c == nil {
		return nil
	}
	c.lease.Reset(relayLease)
	if !c.started {
		c.started = true
		go s.carryOut(c, *next.Call, next.From)
	}
	return c
}

func (s *RelayServer) carryOut(c *relayedCall, request call, from string) {
	c.reply = encodeReply(s.reply(c, request, from))
	close(c.ended)
	<-c.ctx.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held--
}

func (s *RelayServer) reply(c *relayedCall, request call, from string) reply {
	if _, known := s.mux.handlers[request.Method]; !known {
		return failure(unknownMethod(request.Method))
	}
	if err := s.admit(request.Method, from); err != nil {
		return failure(err)
	}
	return s.mux.run(c.ctx, request, func(done, total int64) { c.progress.Store(&[2]int64{done, total}) })
}

func encodeReply(r reply) []byte {
	encoded, _ := json.Marshal(r) // It holds only a text, or JSON that was just made.
	if len(encoded) > maxRelayedReply {
		return encodeReply(failure(fmt.Errorf("the command has ended, but its answer is longer than the %d bytes that can be relayed", maxRelayedReply)))
	}
	return encoded
}

func (s *RelayServer) close(ticket string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.calls[ticket]
	if c == nil {
		return
	}
	delete(s.calls, ticket)
	c.lease.Stop()
	c.cancel()
	if !c.started {
		s.held--
	}
}
