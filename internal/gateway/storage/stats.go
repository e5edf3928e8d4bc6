package storage

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/pkg/nbd"
)

const (
	buckets      = 22
	firstLatency = 16 * time.Microsecond
	firstSize    = 512
	sizeBounds   = 17 // up to nbd.MaxPayload
)

var opNames = [...]string{nbd.OpRead: "read", nbd.OpWrite: "write", nbd.OpFlush: "flush", nbd.OpTrim: "trim", nbd.OpZero: "zero"}

// Stats counts a pool's NBD requests.
type Stats struct {
	epoch    time.Time
	inFlight atomic.Int64
	ops      [len(opNames)]struct {
		errors        atomic.Uint64
		latency, size histogram
	}
}

// NewStats returns counters at zero.
func NewStats() *Stats { return &Stats{epoch: time.Now()} }

// InFlight is the number of requests that wait for their answer.
func (s *Stats) InFlight() int64 { return s.inFlight.Load() }

func (s *Stats) begin() time.Duration {
	s.inFlight.Add(1)
	return time.Since(s.epoch)
}

func (s *Stats) end(op nbd.Op, length int64, began time.Duration, failed bool) {
	s.inFlight.Add(-1)
	o := &s.ops[op]
	o.latency.add(uint64(time.Since(s.epoch)-began), uint64(firstLatency))
	o.size.add(uint64(length), firstSize)
	if failed {
		o.errors.Add(1)
	}
}

// Reset forgets the requests that have ended.
func (s *Stats) Reset() {
	for i := range s.ops {
		s.ops[i].errors.Store(0)
		s.ops[i].latency.reset()
		s.ops[i].size.reset()
	}
}

// Collect gives the counters to a sink.
func (s *Stats) Collect(sink metrics.Sink) {
	sink.Gauge("io_in_flight", "NBD requests that wait for their answer.", float64(s.InFlight()))
	for op, name := range opNames {
		o := &s.ops[op]
		sink := sink.With("op", name)
		sink.Counter("io_errors_total", "NBD requests that failed.", o.errors.Load())
		sink.Histogram("io_duration_seconds", "Time from an NBD request to its answer.",
			doubling(firstLatency.Seconds(), buckets-1), o.latency.load(), time.Duration(o.latency.sum.Load()).Seconds())
		if nbd.Op(op) != nbd.OpFlush {
			sink.Histogram("io_size_bytes", "Sizes of NBD requests.", doubling(firstSize, sizeBounds), o.size.load(), float64(o.size.sum.Load()))
		}
	}
}

// histogram has buckets whose upper bounds double. The last has none.
type histogram struct {
	counts [buckets]atomic.Uint64
	sum    atomic.Uint64
}

func (h *histogram) add(v, firstBound uint64) {
	doublings := bits.Len64((max(v, 1) - 1) / firstBound)
	h.counts[min(doublings, buckets-1)].Add(1)
	h.sum.Add(v)
}

func (h *histogram) load() []uint64 {
	counts := make([]uint64, buckets)
	for i := range counts {
		counts[i] = h.counts[i].Load()
	}
	return counts
}

func (h *histogram) reset() {
	for i := range h.counts {
		h.counts[i].Store(0)
	}
	h.sum.Store(0)
}

func doubling(first float64, n int) []float64 {
	bounds := make([]float64, n)
	for i := range bounds {
		bounds[i] = first * float64(int(1)<<i)
	}
	return bounds
}
