package rtrs

import (
	"math/bits"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// counters are the part of a path's statistics that can be reset. The lock of its
// Session or Peer guards them.
type counters struct {
	requests, replies, sent, received  uint64
	failovers, reconnects, failures    uint64
	polls, completions, maxCompletions uint64
	latency                            [27]uint64
	latencySum                         time.Duration
	deviceBase                         map[string]uint64 // never changed in place
}

func (c *counters) answered(took time.Duration) {
	took = max(took, 0)
	c.replies++
	c.latencySum += took
	bucket := bits.Len64(uint64(took / time.Microsecond))
	c.latency[min(bucket, len(c.latency)-1)]++
}

// completed counts the nth frame of a poll.
func (c *counters) completed(nth uint64) {
	if nth == 1 || c.polls == 0 {
		c.polls++
	}
	c.completions++
	c.maxCompletions = max(c.maxCompletions, nth)
}

// stats leaves the device's counters as of the last reset in DeviceCounters,
// for addDeviceCounters.
func (c *counters) stats(info transport.Info) PathStats {
	s := PathStats{
		Transport: Scheme(info.Transport), Local: info.Local, Remote: info.Remote,
		Device: info.Device, DevicePort: info.Port, DeviceCounters: c.deviceBase,
		Requests: c.requests, Replies: c.replies, BytesSent: c.sent, BytesReceived: c.received,
		Failovers: c.failovers, Reconnects: c.reconnects, FailedReconnects: c.failures,
		Polls: c.polls, Completions: c.completions, MaxCompletions: c.maxCompletions,
		LatencySum: c.latencySum,
	}
	for i, n := range c.latency {
		if n > 0 {
			s.Latency = append(s.Latency, LatencyBucket{Below: time.Microsecond << i, Count: n})
		}
	}
	return s
}

// deviceBaseline and addDeviceCounters may block briefly, so no lock is held.
func (e *Endpoint) deviceBaseline(device string, port int) map[string]uint64 {
	if device == "" {
		return nil
	}
	return e.rdma.Baseline(device, port)
}

func (e *Endpoint) addDeviceCounters(stats []PathStats) []PathStats {
	for i := range stats {
		s := &stats[i]
		if s.Device == "" {
			s.DeviceCounters = nil
			continue
		}
		now := e.rdma.Counters(s.Device, s.DevicePort)
		for name, n := range now {
			base := s.DeviceCounters[name]
			if base <= n { // or the device has reset it
				now[name] = n - base
			}
		}
		s.DeviceCounters = now
	}
	return stats
}

// pollClock reads the clock once for each poll.
type pollClock struct {
	frames uint64
	now    time.Time
}

func (c *pollClock) count(rt sched.Runtime) {
	c.frames++
	if c.frames == 1 {
		c.now = rt.Now()
	}
}

// reset ends a poll.
func (c *pollClock) reset() { c.frames = 0 }
