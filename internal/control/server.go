package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxRequest       = 1 << 20
	maxCalls         = 64
	ioTimeout        = 10 * time.Second
	progressInterval = 100 * time.Millisecond
	closeGrace       = time.Second
)

// Server answers calls on one socket.
type Server struct {
	Socket
	listener *net.UnixListener
	mux      *Mux
	cancel   context.CancelFunc
	running  sync.WaitGroup
	calls    atomic.Int32
}

// Listen serves mux on a new socket in [RunDir], which [Find] and [Lookup] know by name.
func Listen(name string, mux *Mux) (*Server, error) {
	if strings.ContainsRune(name, '/') {
		return nil, fmt.Errorf("control socket: the name %q has a slash", name)
	}
	dir, err := MakeRunDir()
	if err != nil {
		return nil, err
	}
	_, _ = Find(name) // Sweeps up after a crash.
	l, socket, err := listen(dir, name)
	if err != nil {
		return nil, fmt.Errorf("control socket in %s: %w; set RMR_RUN_DIR to a folder of your own", dir, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{Socket: socket, listener: l, mux: mux, cancel: cancel}
	s.running.Go(func() { s.accept(ctx) })
	return s, nil
}

// Close removes the socket, cancels the calls under way and gives them a second
// to answer. A handler that is stuck on a disk is left behind.
func (s *Server) Close() {
	_ = os.Remove(s.Path)
	s.listener.Close()
	s.cancel()
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(closeGrace):
	}
}

func (s *Server) accept(ctx context.Context) {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // Out of descriptors, for now.
			continue
		}
		s.running.Go(func() {
			defer conn.Close()
			if trusted(conn) {
				s.serve(ctx, conn)
			}
		})
	}
}

func (s *Server) serve(ctx context.Context, conn *net.UnixConn) {
	send := func(r reply) {
		_ = conn.SetWriteDeadline(time.Now().Add(ioTimeout))
		if err := json.NewEncoder(conn).Encode(r); err != nil {
			conn.Close()
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatching := context.AfterFunc(ctx, func() { _ = conn.CloseRead() })
	defer stopWatching()

	var c call
	_ = conn.SetReadDeadline(time.Now().Add(ioTimeout))
	if err := json.NewDecoder(io.LimitReader(conn, maxRequest)).Decode(&c); err != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	if handle, ok := s.mux.streams[c.Method]; ok {
		s.mux.serveStream(ctx, conn, c, handle, send)
		return
	}
	s.running.Go(func() {
		_, _ = io.Copy(io.Discard, conn) // Returns when the caller hangs up.
		cancel()
	})

	var latest atomic.Pointer[[2]int64]
	result := make(chan reply, 1)
	progress := func(done, total int64) { latest.Store(&[2]int64{done, total}) }
	go func() { result <- s.run(ctx, c, progress) }()
	report := func() {
		p := latest.Swap(nil)
		if p != nil {
			send(reply{Progress: p})
		}
	}
	tick := time.NewTicker(progressInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			report()
		case r := <-result:
			report()
			send(r)
			return
		}
	}
}

func (s *Server) run(ctx context.Context, c call, progress Progress) reply {
	calls := s.calls.Add(1)
	defer s.calls.Add(-1)
	if calls > maxCalls {
		return reply{Error: new(fmt.Sprintf("the daemon is busy with %d commands; try again later", maxCalls))}
	}
	return s.mux.run(ctx, c, progress)
}

func (mux *Mux) run(ctx context.Context, c call, progress Progress) (result reply) {
	defer mux.recoverPanic(c.Method, func(r reply) { result = r })
	handle, ok := mux.handlers[c.Method]
	if !ok && mux.Refusal != nil {
		return failure(mux.Refusal)
	}
	if !ok {
		return failure(unknownMethod(c.Method))
	}
	answer, err := handle(ctx, c.Request, progress)
	if err != nil {
		return failure(err)
	}
	return reply{Answer: answer}
}

// Methods lists the names of the methods that have handlers.
func (mux *Mux) Methods() []string { return slices.Sorted(maps.Keys(mux.handlers)) }

// Streams lists the names of the streams that have handlers.
func (mux *Mux) Streams() []string { return slices.Sorted(maps.Keys(mux.streams)) }

func unknownMethod(name string) error {
	return fmt.Errorf("%w %.80q; restart it if it is older than this program", ErrUnknownMethod, name)
}

func failure(err error) reply { return reply{Error: new(err.Error())} }
