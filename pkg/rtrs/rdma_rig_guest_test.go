//go:build guest

package rtrs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

func guestRun(t testing.TB, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", name, args, err, out)
	}
	return string(out)
}

// impair cuts or narrows a path of the fabric until heal is called or the test ends.
func impair(t testing.TB, how, path string) (heal func()) {
	guestRun(t, "fabric", how, path)
	heal = sync.OnceFunc(func() { guestRun(t, "fabric", "heal", path) })
	t.Cleanup(heal)
	return heal
}

// fabricRig is a session over the guest's fabric, to a server that sends each
// payload back.
type fabricRig struct {
	*Session
	client  *Endpoint
	server  *Server
	handled atomic.Int64
	downs   atomic.Int64
}

// fabricDial takes paths in which %[1]d stands for the port, and returns once each has been tried.
func fabricDial(t testing.TB, e *Endpoint, paths string, port int, cfg SessionConfig) *Session {
	var err error
	cfg.Paths, err = ParsePaths(fmt.Sprintf(paths, port))
	must(t, err)
	s, err := e.Dial(cfg)
	must(t, err)
	eventually(t, "every path has been tried", func() bool {
		for _, p := range s.Stats() {
			if p.State == StateConnecting {
				return false
			}
		}
		return !errors.Is(s.Err(), ErrConnecting)
	})
	return s
}

const (
	rdmaPath0 = "rdma://10.0.0.2@10.0.0.1:%[1]d"
	rdmaPath1 = "rdma://10.1.0.2@10.1.0.1:%[1]d"
)

func newFabricRig(t testing.TB, cfg Config, paths string, session SessionConfig) *fabricRig {
	r := &fabricRig{client: newTestEndpoint(t, cfg)}
	var err error
	r.server, err = newTestEndpoint(t, cfg).Serve(ServerConfig{Listen: []Addr{{}}, Handler: func(in *Incoming, b *sched.Batch) {
		r.handled.Add(1)
		in.Reply(in.Header, len(in.Data), b)
	}})
	must(t, err)
	session.OnChange = func(up bool, _ error) {
		if !up {
			r.downs.Add(1)
		}
	}
	r.Session = fabricDial(t, r.client, paths, r.server.Addrs()[0].Port, session)
	return r
}

var fabricStamp atomic.Uint64

// echo sends data, marked on every page so that no two requests are alike, and checks what comes back.
func (r *fabricRig) echo(data []byte) error {
	stamp := binary.LittleEndian.AppendUint64(nil, fabricStamp.Add(1))
	for at := 0; at < len(data); at += 4096 {
		copy(data[at:], stamp)
	}
	into, done := make([]byte, len(data)), make(chan error, 1)
	r.Submit(&Request{Header: stamp, Data: data, Into: into, Done: func(header []byte, n int, err error, _ *sched.Batch) {
		if err == nil && (!bytes.Equal(header, stamp) || !bytes.Equal(into[:n], data)) {
			err = fmt.Errorf("%d bytes came back changed", len(data))
		}
		done <- err
	}}, nil)
	return <-done
}

// load echoes payloads of several sizes, from the arena and from the heap,
// until stop, which checks that each was answered and handled once.
func (r *fabricRig) load(t *testing.T) (stop func()) {
	var workers sync.WaitGroup
	var stopped atomic.Bool
	var sent atomic.Int64
	before := r.handled.Load()
	for i, size := range []int{0, 100, 4096, 4096, 20001, 20001, 136 << 10, 136 << 10} {
		data := make([]byte, size)
		if i%2 == 1 {
			data = r.client.Alloc(size)
		}
		workers.Go(func() {
			defer r.client.Free(data)
			for !stopped.Load() {
				sent.Add(1)
				if err := r.echo(data); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(20 * time.Millisecond) // leave the guest time to run the fabric's script
			}
		})
	}
	stop = sync.OnceFunc(func() {
		stopped.Store(true)
		workers.Wait()
		if handled := r.handled.Load() - before; handled != sent.Load() || r.downs.Load() > 0 {
			t.Errorf("%d requests, %d handled, and the session went down %d times", sent.Load(), handled, r.downs.Load())
		}
	})
	t.Cleanup(stop)
	return stop
}

// carries waits until a path has brought more replies.
func (r *fabricRig) carries(t *testing.T, path int) {
	t.Helper()
	before := r.Stats()[path].Replies
	eventually(t, fmt.Sprint("path ", path, " carries requests"), func() bool { return t.Failed() || r.Stats()[path].Replies > before+20 })
}
