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
	backlog[transfer]
	data     *dataIO
	space    *allocator
	starting sync.Once
}

func newCacheWriter(data *dataIO, space *allocator) *cacheWriter {
	w := &cacheWriter{data: data, space: space}
	w.init()
	return w
}

// start takes whole pages that have their space. Any other write may wait for a read, which
// need not hold up the rest.
func (w *cacheWriter) start(t transfer, b *sched.Batch) bool {
	n := int64(len(t.p))
	if n == 0 || (t.off|n)%int64(os.Getpagesize()) != 0 {
		return false
	}
	if err := w.data.begin(t.off, n, true); err != nil {
		return false
	}
	if !w.space.isReserved(t.off, n) {
		w.data.leave()
		return false
	}
	w.starting.Do(func() { go w.run() })
	w.mu.Lock()
	w.pending = append(w.pending, t)
	w.mu.Unlock()
	b.Add(w)
	return true
}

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
	err := w.data.writeAll(w.data.fd, t.p, t.off)
	w.data.leave()
	t.done(w.data.failAt("write", t.off, int64(len(t.p)), err), results)
}

func (w *cacheWriter) close() {
	if w != nil {
		w.backlog.close()
	}
}
