package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// rollBack puts an old image in the place of one member's store. If that leaves
// the pool unable to prove anything, an operator recovers it from another member,
// and nothing may be lost.
func (w *world) rollBack() {
	if len(w.hosts) == 1 {
		return
	}
	w.count("rollbacks")
	w.takeEarlySnapshots()
	p := pick(w, w.pools...)
	h := pick(w, w.hosts...)
	s := p.storeOn(h)
	image := s.takeOldImage()
	everything := w.chance(0.6)
	if everything {
		p.current.gateway.crash(false)
		for _, other := range w.hosts {
			other.die(false)
		}
	}
	s.restore(image)
	w.startAll()
	if everything {
		from := 1 + (slices.Index(w.hosts, h)+1)%len(w.hosts)
		p.recoverIfWaiting(from)
	}
	w.converge()
}

func (p *pool) recoverIfWaiting(from int) {
	w := p.w
	a := w.newGateway("").attach(p, nil, sole)
	w.rt.Sleep(2 * time.Second)
	if a.status().State != rmr.Waiting {
		return
	}
	w.count("recoveries after a rollback")
	p.album.recovered = true
	if err := a.open.Recover(context.Background(), from); err != nil && !errors.Is(err, rmr.ErrRecoveryNeedless) {
		p.fail("recover: %w", err)
	}
}

// takeOldImage copies the store, and then writes for long enough that the pool
// must notice if the copy returns.
func (s *store) takeOldImage() *simdisk.Snapshot {
	w := s.w
	w.load()
	w.rt.Sleep(w.span(time.Second))
	w.note("take an image of %s", s.name)
	image := s.medium.Snapshot()
	for range 4 {
		s.pool.current.write(w.rng.IntN(hotSectors), 1, true)
		w.load()
		w.rt.Sleep(4 * time.Second)
	}
	return image
}

// restore kills the store's process, and puts an image in the store's place.
func (s *store) restore(image *simdisk.Snapshot) {
	s.w.note("put the image of %s back", s.name)
	s.host.die(false)
	s.medium.Restore(image)
}
