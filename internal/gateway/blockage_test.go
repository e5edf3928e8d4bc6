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
	if v.blockage.export != v.export {
		t.Fatal("the pool's export is not told")
	}
	export := new(blockRecorder)
	v.blockage.setExport(export)
	m.stop()
	eventually(t, "the export is blocked", export.Load)
	m.start()
	eventually(t, "the export is no longer blocked", func() bool { return !export.Load() })
}
