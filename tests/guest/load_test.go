//go:build guest

package guest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	writers    = 2
	recordSize = 6000 // not a multiple of the block size, so blocks are rewritten too
)

// load has writers that each append records to a file on the mount, with an
// fsync after each. Nothing is overwritten, so no later write hides a lost one.
type load struct {
	pause    time.Duration // after each record, which bounds the files' growth
	stopping atomic.Bool
	running  sync.WaitGroup

	mu      sync.Mutex
	records [writers]int
	longest time.Duration
	err     error
}

func startLoad(t *testing.T) *load {
	t.Helper()
	return startPacedLoad(t, 5*time.Millisecond)
}

func startPacedLoad(t *testing.T, pause time.Duration) *load {
	t.Helper()
	l := &load{pause: pause}
	t.Cleanup(func() { l.stopping.Store(true) })
	for w := range writers {
		l.running.Go(func() {
			if err := l.write(w); err != nil {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.err = err
			}
		})
	}
	l.advance(t)
	l.takeLongest()
	return l
}

func logFile(w int) string { return filepath.Join(mountPoint, fmt.Sprint("load", w)) }

func record(w, n int) []byte {
	data := make([]byte, recordSize)
	_, _ = rand.NewChaCha8([32]byte{byte(w), byte(n), byte(n >> 8), byte(n >> 16)}).Read(data) // It cannot fail.
	return data
}

func (l *load) write(w int) error {
	file, err := os.Create(logFile(w))
	if err != nil {
		return err
	}
	defer file.Close()
	for n := 0; !l.stopping.Load(); n++ {
		data, began := record(w, n), time.Now()
		if _, err := file.Write(data); err != nil {
			return err
		}
		if err := file.Sync(); err != nil {
			return err
		}
		l.mu.Lock()
		l.records[w], l.longest = n+1, max(l.longest, time.Since(began))
		l.mu.Unlock()
		time.Sleep(l.pause)
	}
	return nil
}

func (l *load) progress() ([writers]int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.records, l.err
}

// advance waits until every writer has made some more records durable.
func (l *load) advance(t *testing.T) {
	t.Helper()
	before, _ := l.progress()
	for w := range writers {
		eventually(t, "the writers go on", func() bool {
			now, err := l.progress()
			must(t, err)
			return now[w] >= before[w]+10
		})
	}
}

func (l *load) takeLongest() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	longest := l.longest
	l.longest = 0
	return longest.Round(10 * time.Millisecond)
}

// survived requires the writers to go on, and logs their longest wait since the last call.
func (l *load) survived(t *testing.T, event string) {
	t.Helper()
	l.advance(t)
	t.Logf("longest stall, %s: %v", event, l.takeLongest())
}

func (l *load) stop() error {
	l.stopping.Store(true)
	l.running.Wait()
	return l.err
}

// verify stops the writers and reads their records back from the device.
func (l *load) verify(t *testing.T) {
	t.Helper()
	must(t, l.stop())
	for w, count := range l.records {
		sh(t, "dd if=%s iflag=nocache count=0 status=none", logFile(w))
		data, err := os.ReadFile(logFile(w))
		must(t, err)
		if len(data) != count*recordSize {
			t.Fatalf("%s has %d bytes, not %d", logFile(w), len(data), count*recordSize)
		}
		for n := range count {
			if !bytes.Equal(data[n*recordSize:][:recordSize], record(w, n)) {
				t.Fatalf("%s: record %d of %d is wrong", logFile(w), n, count)
			}
		}
	}
}
