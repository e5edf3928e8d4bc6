package disk

import (
	"os"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// maxResultDelay is how long a result may wait for the rest of its batch.
const maxResultDelay = time.Millisecond

// cacheWriter does a buffered file's writes one after another, on one goroutine. The kernel
// lets one thread at a time write to the file, so more would only queue for its lock, and
// each would send its answer by itself.
type cacheWriter struct {
	disk     *Disk
	starting sync.Once

	mu      sync.Mutex
	flushed sync.Cond
	closed  bool
	pending []transfer
}

func newCacheWriter(d *Disk) *cacheWriter {
	w := &cacheWriter{disk: d}
	w.flushed.L = &w.mu
	return w
}

// start takes whole pages that have their space. Any other write may wait for a read, which
// need not hold up the rest.
func (w *cacheWriter) start(t transfer, b *sched.Batch) bool {
	d := w.disk
	n := int64(len(t.p))
	if n == 0 || (t.off|n)%int64(os.Getpagesize()) != 0 {
		return false
	}
	if err := d.begin(t.off, n, true); err != nil {
		return false
	}
	if !d.isReserved(t.off, n) {
		d.leave()
		return false
	}
	w.starting.Do(func() { go w.run() })
	w.mu.Lock()
	w.pending = append(w.pending, t)
	w.mu.Unlock()
	b.Add(w)
	return true
}

// Flush has what is pending written.
func (w *cacheWriter) Flush() { w.flushed.Signal() }

// run goes on until the disk is released, which no write outlasts.
func (w *cacheWriter) run() {
	var results sched.Batch
	for batch := w.take(nil); batch != nil; batch = w.take(batch) {
		oldest := time.Now()
		for _, t := range batch {
			w.write(t, &results)
			if time.Since(oldest) > maxResultDelay {
				results.Flush()
				oldest = time.Now()
			}
		}
		results.Flush()
		clear(batch)
	}
}

func (w *cacheWriter) write(t transfer, results *sched.Batch) {
	d := w.disk
	err := d.writeAll(d.fd, t.p, t.off)
	d.leave()
	t.done(d.failAt("write", t.off, int64(len(t.p)), err), results)
}

// take swaps spare for the pending writes, and returns nil once the disk is released.
func (w *cacheWriter) take(spare []transfer) (batch []transfer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.pending) == 0 {
		if w.closed {
			return nil
		}
		w.flushed.Wait()
	}
	batch = w.pending
	w.pending = spare[:0]
	return batch
}

func (w *cacheWriter) close() {
	if w == nil {
		return
	}
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.flushed.Signal()
}
