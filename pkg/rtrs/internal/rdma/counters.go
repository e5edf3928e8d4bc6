package rdma

import (
	"maps"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
)

// reuseFactor says for how long a reading is used, as a multiple of the time it took.
const reuseFactor = 10

// portCounters shares readings among the paths of a port. Each opens a file for
// every counter, which is too slow to do for each path on a busy host.
type portCounters struct {
	mu       sync.Mutex
	readings map[devicePort]reading
}

type devicePort struct {
	device string
	port   int
}

type reading struct {
	counters map[string]uint64
	expires  time.Time
}

// Baseline is a reading that no later one is older than.
func (c *portCounters) Baseline(device string, port int) map[string]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.readings, devicePort{device, port})
	return ibverbs.Counters(device, port)
}

func (c *portCounters) Counters(device string, port int) map[string]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := devicePort{device, port}
	start := time.Now()
	r := c.readings[key]
	if !start.Before(r.expires) {
		r.counters = ibverbs.Counters(device, port)
		r.expires = time.Now().Add(reuseFactor * time.Since(start))
		if c.readings == nil {
			c.readings = map[devicePort]reading{}
		}
		c.readings[key] = r
	}
	return maps.Clone(r.counters)
}
