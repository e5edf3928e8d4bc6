package control

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// tunnelServer has the daemon's ends of the tunnels.
type tunnelServer struct {
	mux   *Mux
	admit Admit

	mu      sync.Mutex
	tunnels map[string]*servedTunnel // by ticket; one that is closed stays until its session has returned
}

type servedTunnel struct {
	from     string
	ctx      context.Context
	cancel   context.CancelFunc
	lease    *time.Timer
	returned atomic.Bool // its session has

	turn sync.Mutex // a late segment may meet its own repetition
	end  *tunnelEnd
}

func (s *tunnelServer) open(from string) (stepResult, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkRoom(from); err != nil {
		return stepResult{}, err
	}
	ticket := rand.Text()[:ticketLength]
	ctx, cancel := context.WithCancel(context.Background())
	end, conn := newTunnelEnd(ctx, ticket)
	t := &servedTunnel{from: from, ctx: ctx, cancel: cancel, lease: time.AfterFunc(relayLease, cancel), end: end}
	s.tunnels[ticket] = t
	go func() {
		s.serve(t, conn)
		conn.Close()
		t.returned.Store(true)
		<-ctx.Done()
		s.forget(ticket)
	}()
	return stepResult{Ticket: ticket}, nil
}

func (s *tunnelServer) checkRoom(from string) error {
	callers := map[string]bool{from: true}
	for _, t := range s.tunnels {
		callers[t.from] = true
	}
	if len(callers) > maxTunnelCallers || len(s.tunnels) == maxTunnels {
		return fmt.Errorf("the daemon is busy with copies for other hosts, of which it takes %d at once; try again later", maxTunnelCallers)
	}
	return nil
}

// serve reads the call from the tunnel. So one whose ticket has not reached the caller holds nothing.
func (s *tunnelServer) serve(t *servedTunnel, conn net.Conn) {
	send := func(r reply) { _ = json.NewEncoder(conn).Encode(r) } // It fails only if the caller has left.
	var c call
	if err := json.NewDecoder(io.LimitReader(conn, maxRelayedRequest)).Decode(&c); err != nil {
		send(failure(fmt.Errorf("the daemon cannot read a relayed command: %w", err)))
		return
	}
	handle, known := s.mux.streams[c.Method]
	if !known {
		send(failure(unknownMethod(c.Method)))
		return
	}
	if err := s.admit(c.Method, t.from); err != nil {
		send(failure(err))
		return
	}
	s.mux.runStream(t.ctx, conn, c, handle, send)
}

// answer takes a segment. Its answer is empty if the ticket is unknown.
func (s *tunnelServer) answer(message []byte) ([]byte, error) {
	arrived, err := parseSegment(message)
	if err != nil {
		return nil, err
	}
	t := s.find(string(arrived.Ticket[:]))
	if t == nil {
		return nil, nil
	}
	t.lease.Reset(relayLease)
	t.turn.Lock()
	defer t.turn.Unlock()
	if _, err := t.end.take(arrived); err != nil {
		return nil, err
	}
	answer := t.end.next()
	// A segment that is neither empty nor full is likely to end a request, whose reply is worth a moment.
	endsRequest := len(arrived.data) > 0 && len(arrived.data) < maxSegmentData
	if endsRequest && len(answer.data) == 0 {
		t.end.awaitWrite(t.ctx, tunnelWait)
		answer = t.end.next()
	}
	// As on a socket, the caller sees the end only when the session has let go of all that it held.
	answer.Last = answer.Last && t.returned.Load()
	return answer.encode(), nil
}

// find returns nil for a tunnel that is unknown or closed.
func (s *tunnelServer) find(ticket string) *servedTunnel {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tunnels[ticket]
	if t == nil || t.ctx.Err() != nil {
		return nil
	}
	return t
}

func (s *tunnelServer) close(ticket string) {
	if t := s.find(ticket); t != nil {
		t.lease.Stop()
		t.cancel()
	}
}

func (s *tunnelServer) forget(ticket string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tunnels, ticket)
}
