package rmr_test

import (
	"errors"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// queueWrites submits writes of one byte to the same place, of which the last writes n.
func queueWrites(p *rmr.Pool, n int) <-chan error {
	results := make(chan error, n)
	for i := range n {
		p.Submit(&rmr.Request{Op: rmr.OpWrite, Data: []byte{byte(i + 1)}, Done: func(err error, _ *sched.Batch) { results <- err }}, nil)
	}
	return results
}

func TestLimitsAreKeptInThePool(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p := c.serve(0)
		c.refused(p.SetLimits(ctx, rmr.Limits{IOPS: -1}), "0 for no limit")
		c.refused(p.SetLimits(ctx, rmr.Limits{Bandwidth: 100}), "64K")
		limits := rmr.Limits{IOPS: 10, Bandwidth: 1 << 20}
		c.must(p.SetLimits(ctx, limits))
		results := queueWrites(p, 100)
		began := time.Now()
		c.must(p.Close())
		if took := time.Since(began); took > time.Second || len(results) != 100 {
			c.Fatalf("Close took %v, and finished %d writes", took, len(results))
		}
		for range 100 {
			c.must(<-results)
		}

		for _, h := range c.hosts {
			h.stop()
			h.start()
		}
		s, err := c.gateway().Survey(ctx, "vol", c.members())
		c.must(err)
		p = c.openHealthy()
		if s.MaxIOPS != limits.IOPS || s.MaxBandwidth != limits.Bandwidth || p.Limits() != limits {
			c.Fatalf("the members say %+v, and the gateway %+v", s, p.Limits())
		}
		began = time.Now()
		for range 21 {
			c.expect(p, []byte{100}, 0)
		}
		if took := time.Since(began).Round(10 * time.Millisecond); took != 2*time.Second || p.Status().DelayedRequests != 20 {
			c.Errorf("21 reads took %v, and %d were delayed", took, p.Status().DelayedRequests)
		}
	})
}

func TestRequestsDoNotWaitForTheLimitsOfAFencedPool(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		p := c.serve(0)
		c.must(p.SetLimits(ctx, rmr.Limits{IOPS: 1}))
		results := queueWrites(p, 100)
		c.open(c.gateway(), rmr.PoolConfig{Takeover: true})
		c.await(p, rmr.Fenced)
		time.Sleep(time.Millisecond)
		if len(results) != 100 {
			c.Fatalf("%d writes have ended", len(results))
		}
		var last error
		for range 100 {
			last = <-results
		}
		if !errors.Is(last, rmr.ErrFenced) {
			c.Errorf("the last write: %v", last)
		}
	})
}
