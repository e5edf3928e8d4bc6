package gateway

import (
	"sync/atomic"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

type blockRecorder struct{ atomic.Bool }

func (r *blockRecorder) SetBlocked(blocked bool) { r.Store(blocked) }

func TestAnExportIsBlockedWhileItsPoolWaits(t *testing.T) {
	newRunDir(t)
	m := newMember(t)
	g := serve(t, newPool(t, "vol", m))
	await(t, g, 0, rmr.Healthy)
	v := g.list()[0]
	told := func() int {
		v.blockage.mu.Lock()
		defer v.blockage.mu.Unlock()
		return len(v.blockage.exports)
	}
	eventually(t, "the pool's export is told", func() bool { return told() == 1 })
	if err := v.pool.Present().CreateSnapshot(t.Context(), "first"); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the snapshot's export is told", func() bool { return told() == 2 })
	if err := v.pool.Present().DeleteSnapshot(t.Context(), "first"); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the snapshot's export is forgotten", func() bool { return told() == 1 })
	export := new(blockRecorder)
	v.blockage.add(export)
	m.stop()
	eventually(t, "the export is blocked", export.Load)
	m.start()
	eventually(t, "the export is no longer blocked", func() bool { return !export.Load() })
}
