package main

import (
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func TestScreen(t *testing.T) {
	s := gateway.Status{Gateway: &gateway.Process{Device: "/dev/nbd0"}, Status: rmr.Status{
		Pool: "vol", State: rmr.Degraded, Size: 4 << 30, BlockSize: 512, ChunkSize: 128 << 10, Copies: 1, MinCopies: 1,
		Holder: "app\n\x1b[2J",
		Members: []rmr.MemberStatus{
			{ID: 1, State: rmr.MemberNormal, Address: "rdma://a:1234", Paths: []rtrs.PathStats{{
				Addr: "rdma://a:1234", Transport: rtrs.SchemeRDMA, Device: "rxe0", DevicePort: 1, Up: true, State: rtrs.StateUp,
				Requests: 2, Replies: 2, BytesSent: 8192, LatencySum: 100 * time.Microsecond,
			}}},
			{ID: 2, State: rmr.MemberSyncing, Address: "b:1234", DirtyBytes: 1 << 30, SyncSpeed: 10 << 20, SafeToStop: true, Reason: "was away"},
		},
	}}
	const want = `pool vol: degraded
  size       4 GiB (blocks of 512, chunks of 128K)
  copies     1 of 2; writes need 1
  checksums  no; to add them, run: rmr-nbd upgrade vol
  holder     app\n\x1b[2J
  served     /dev/rmr/vol (/dev/nbd0)

  MEMBER  STATE    ADDRESS        SAFE TO STOP  TO SYNC
  1       normal   rdma://a:1234  no            -
  2       syncing  b:1234         yes           [===============-----] 1 GiB at 10 MiB/s, 1m43s left

  MEMBER  PATH           STATE  VIA          REQUESTS  SENT   RECEIVED  LATENCY
  1       rdma://a:1234  up     rdma rxe0/1  2         8 KiB  0 B       50µs

  member 2: was away
`
	if got := (screen{bars: true}).render([]gateway.Status{s}); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
