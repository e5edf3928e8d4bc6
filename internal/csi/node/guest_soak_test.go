//go:build guest

package node_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig/csirig"
)

// newSmallSite has only the node a.
func newSmallSite(t *testing.T, devices ...string) *site {
	s := &site{current: &current{t, t}}
	host := newHost(t)
	s.cluster = csirig.NewCluster(host, host.Stords(2))
	s.a = s.cluster.NewNode(host, "a", devices...).Start()
	return s
}

func TestSoakMountOutlastsAnImagePull(t *testing.T) {
	s := newSmallSite(t, "nbd12")
	a := s.use(s.a, s.cluster.Create("patient", smallSize, ext4))
	load := s.startLoad(dataFile(a))
	s.a.Kill()
	time.Sleep(5*time.Minute + 10*time.Second)
	s.a.Start()
	load.awaitProgress()
	load.stop()
	load.verify(dataFile(a))
	s.leave(a)
}

// Each call is cut short at a random moment and then repeated, beside a volume that is in use.
func TestSoakKillsDuringEveryCall(t *testing.T) {
	const rounds = 3
	s := newSmallSite(t, "nbd13", "nbd14")
	steady := s.use(s.a, s.cluster.Create("steady", smallSize, ext4))
	load := s.startLoad(dataFile(steady))

	// The first round has no kills, and measures how long each call takes.
	took := map[string]time.Duration{}
	interrupt := func(name string, call func() error) {
		if took[name] == 0 {
			began := time.Now()
			s.must(call())
			took[name] = time.Since(began)
			return
		}
		answered := make(chan error, 1)
		go func() { answered <- call() }()
		time.Sleep(rand.N(took[name]))
		s.a.Kill()
		s.a.Start()
		t.Logf("%s: %v", name, <-answered)
		s.a.Host.Eventually(name+" succeeds", func() bool { return call() == nil })
	}
	for round := range int64(1 + rounds) {
		a := s.a.Attach(s.cluster.Create(fmt.Sprint("killed", round), smallSize, ext4))
		interrupt("stage", a.Stage)
		interrupt("publish", func() error { return a.Publish(pod, false) })
		s.must(writeBlock(dataFile(a), 0, round))
		interrupt("unpublish", func() error { return a.Unpublish(pod) })
		interrupt("unstage", a.Unstage)
		s.wantNoTrace(a)
		a = s.use(s.a, a.Volume)
		s.wantBlock(dataFile(a), 0, round)
		s.leave(a)
	}
	load.awaitProgress()
	load.stop()
	load.verify(dataFile(steady))
	s.leave(steady)
}
