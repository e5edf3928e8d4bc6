package rmr

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

func TestAShareThatHoldsPermitsIsTakenLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		net := rtrs.NewMemNet(nil, nil)
		endpoint := func(host string) *rtrs.Endpoint {
			e := rtrs.NewEndpoint(rtrs.Config{Mem: net.Host(host)})
			t.Cleanup(e.Close)
			return e
		}
		paths := []rtrs.Addr{{Scheme: rtrs.SchemeMem, Host: "node", Port: 1}}
		arrived := make(chan *rtrs.Incoming, 1)
		server, err := endpoint("node").Serve(rtrs.ServerConfig{Listen: paths, Handler: func(r *rtrs.Incoming, _ *sched.Batch) { arrived <- r }})
		must(err)
		defer server.Close()

		s := newSeating(ClientConfig{Endpoint: endpoint("gateway"), Pools: poolsPerSession + 1, QueueDepth: 1}, sched.OrSystem(nil))
		stuck, _ := s.take()
		for range poolsPerSession - 1 {
			s.take()
		}
		l, err := stuck.dialer.Get(rtrs.FormatPaths(paths))
		must(err)
		defer l.Put()
		time.Sleep(time.Second) // The session comes up.
		l.Submit(&rtrs.Request{Share: stuck.share, Done: func([]byte, int, error, *sched.Batch) {}}, nil)
		unanswered := <-arrived
		defer unanswered.Reply(nil, 0, nil)
		s.give(stuck)

		if next, _ := s.take(); next.dialer != s.dialers[1] {
			t.Error("a pool got the stuck share while another was free")
		}
		if last, _ := s.take(); last != stuck {
			t.Error("the last pool did not get the stuck share")
		}
	})
}
