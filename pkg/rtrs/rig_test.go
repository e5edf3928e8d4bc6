package rtrs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only bounds a test that has already failed.
const patience = 60 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, ready func() bool) {
	t.Helper()
	for start := time.Now(); !ready(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func next[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("timed out waiting for an event")
		panic("unreachable")
	}
}

func wantText(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func wantIs(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

func noise(seed uint64, n int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	p := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(p)
	return p
}

func testKeys(t testing.TB) *Keyring {
	path := filepath.Join(t.TempDir(), "key")
	must(t, GenerateKey(path))
	keys, err := LoadKeyring(path)
	must(t, err)
	return keys
}

// logBook collects log lines of level info and above.
type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBook) logger() zerolog.Logger { return zerolog.New(b).Level(zerolog.InfoLevel) }

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBook) lines(with string) (lines []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for line := range strings.Lines(b.text.String()) {
		if strings.Contains(line, with) {
			lines = append(lines, line)
		}
	}
	return lines
}

// order is the header that a service understands.
type order struct {
	id    uint64
	reply int  // bytes of Buffer to send back
	fill  bool // with noise(id), and not with the request's data
	hold  bool // leave the answer to the test
}

func (o order) header() []byte {
	p := binary.LittleEndian.AppendUint64(nil, o.id)
	p = binary.LittleEndian.AppendUint32(p, uint32(o.reply))
	bit := map[bool]byte{true: 1}
	return append(p, bit[o.fill], bit[o.hold])
}

// service is a handler that follows orders and counts them.
type service struct {
	held chan *Incoming

	mu   sync.Mutex
	seen map[uint64]int
}

func newService() *service {
	return &service{held: make(chan *Incoming, 1024), seen: map[uint64]int{}}
}

func (s *service) handle(r *Incoming, b *sched.Batch) {
	s.mu.Lock()
	s.seen[binary.LittleEndian.Uint64(r.Header)]++
	s.mu.Unlock()
	if r.Header[13] == 1 {
		s.held <- r
	} else {
		obey(r, b)
	}
}

func obey(r *Incoming, b *sched.Batch) {
	n := int(binary.LittleEndian.Uint32(r.Header[8:]))
	if r.Header[12] == 1 {
		copy(r.Buffer, noise(binary.LittleEndian.Uint64(r.Header), n))
	}
	r.Reply(r.Header, n, b)
}

func (s *service) times(id uint64) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen[id]
}

func (s *service) wantNoRepeats(t testing.TB) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, n := range s.seen {
		if n > 1 {
			t.Errorf("the handler saw request %d %d times", id, n)
		}
	}
}

// call is a request whose end can be waited for and checked.
type call struct {
	Request
	want []byte
	done chan error
}

// newCall sends size bytes of noise, and expects the reply that o asks for.
func newCall(o order, size int) *call {
	c := &call{done: make(chan error, 1), want: noise(o.id, o.reply)}
	c.Header, c.Data, c.Into = o.header(), noise(o.id, size), make([]byte, o.reply)
	c.Done = func(header []byte, n int, err error, _ *sched.Batch) {
		if err == nil && (!bytes.Equal(header, c.Header) || !bytes.Equal(c.Into[:n], c.want)) {
			err = errors.New("the reply is not the one that was asked for")
		}
		select {
		case c.done <- err:
		default:
			panic("Done was called twice")
		}
	}
	return c
}

func (c *call) on(s *Session) *call {
	s.Submit(&c.Request, nil)
	return c
}

func (c *call) wait(t testing.TB) error {
	t.Helper()
	return next(t, c.done)
}

func echo(id uint64, size int) *call { return newCall(order{id: id, reply: size}, size) }

func heldEcho(id uint64, size int) *call {
	return newCall(order{id: id, reply: size, hold: true}, size)
}

func newTestEndpoint(t testing.TB, cfg Config) *Endpoint {
	e := NewEndpoint(cfg)
	t.Cleanup(e.Close)
	return e
}

func dial(t testing.TB, e *Endpoint, cfg SessionConfig) *Session {
	t.Helper()
	s, err := e.Dial(cfg)
	must(t, err)
	return s
}

func awaitPaths(t testing.TB, s *Session) *Session {
	t.Helper()
	eventually(t, "every path is up", func() bool {
		for _, p := range s.Stats() {
			if p.Connections != s.cfg.Connections {
				return false
			}
		}
		return true
	})
	return s
}

// firstOutcome waits until each path has been tried.
func firstOutcome(t testing.TB, s *Session) (err error) {
	t.Helper()
	eventually(t, "the first attempts end", func() bool {
		err = s.Err()
		return !errors.Is(err, ErrConnecting)
	})
	return err
}

// load keeps checked requests of many sizes in flight. stop returns how many
// were answered.
func load(t testing.TB, s *Session, workers int) (stop func() int) {
	quit, counts := make(chan struct{}), make(chan int, workers)
	for w := range workers {
		go func() {
			n := 0
			defer func() { counts <- n }()
			for id := uint64(w+1) << 32; ; id++ {
				size := []int{0, 1, 512, 4096, 4096, 40000}[id%6]
				c := echo(id, size)
				if id%5 == 0 {
					c = newCall(order{id: id, reply: size, fill: true}, 0)
				}
				if err := <-c.on(s).done; err != nil {
					t.Errorf("request %#x: %v", id, err)
					return
				}
				n++
				select {
				case <-quit:
					return
				case <-time.After(s.ep.heartbeat.tick / 8):
				}
			}
		}()
	}
	stop = sync.OnceValue(func() (total int) {
		close(quit)
		for range workers {
			total += next(t, counts)
		}
		return total
	})
	t.Cleanup(func() { stop() })
	return stop
}
