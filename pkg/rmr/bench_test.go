package rmr_test

import (
	"fmt"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

func startThreeNodes(b *testing.B) (endpoint *rtrs.Endpoint, members [][]rtrs.Addr) {
	endpoint = rtrs.NewEndpoint(rtrs.Config{})
	b.Cleanup(endpoint.Close)
	for range 3 {
		paths, stop := startNode(endpoint)
		b.Cleanup(stop)
		members = append(members, paths)
	}
	return endpoint, members
}

// BenchmarkPool has gateway and members in one process, so it counts the allocations of both.
func BenchmarkPool(b *testing.B) {
	const size, depth = 64 << 20, 32
	endpoint, members := startThreeNodes(b)
	client, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint})
	check(err)
	defer client.Close()
	check(client.Create(ctx, rmr.CreateConfig{Name: "vol", Size: size, Members: members}))
	pool, err := client.Open(rmr.PoolConfig{Name: "vol", Members: members})
	check(err)
	defer pool.Close()
	_, err = pool.WriteAt(make([]byte, size), 0)
	check(err)

	for _, op := range []rmr.Op{rmr.OpWrite, rmr.OpRead} {
		b.Run(fmt.Sprintf("write=%v", op == rmr.OpWrite), func(b *testing.B) {
			idle := make(chan *rmr.Request, depth)
			for range depth {
				r := &rmr.Request{Op: op, Data: make([]byte, 4096)}
				r.Done = func(err error, _ *sched.Batch) { check(err); idle <- r }
				idle <- r
			}
			b.ReportAllocs()
			b.SetBytes(4096)
			var batch sched.Batch
			for i := int64(0); b.Loop(); i++ {
				r := <-idle
				r.Offset = i * 7919 * 4096 % size
				if pool.Submit(r, &batch); len(idle) == 0 {
					batch.Flush()
				}
			}
			batch.Flush()
			for range depth {
				<-idle
			}
		})
	}
}
