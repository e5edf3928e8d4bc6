package gateway

import (
	"errors"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestExportsFollowTheSnapshots(t *testing.T) {
	newRunDir(t)
	p := newPool(t, "vol", newMember(t))
	socket := p.Listen[0]
	g := serve(t, p)
	<-g.Usable()
	v := g.volumes[0]
	exported := func() bool { return v.snapshots.find("mon") != nil }

	live := dial(t, socket, "vol")
	check(t, live.Do(nbdtest.Write, []byte("first"), 0))
	check(t, v.pool.Present().CreateSnapshot(t.Context(), "mon"))
	eventually(t, "the snapshot is exported", exported)
	check(t, live.Do(nbdtest.Write, []byte("later"), 0))
	first := dial(t, socket, "vol@mon")
	expect(t, first, []byte("first"), 0)
	expect(t, dial(t, socket, ""), []byte("later"), 0)
	if err := first.Do(nbdtest.Write, []byte("x"), 0); !errors.Is(err, syscall.EPERM) {
		t.Errorf("a write to a snapshot gave %v", err)
	}

	// No update sees the list without the name.
	v.snapshots.changing.Lock()
	err := errors.Join(v.pool.Present().DeleteSnapshot(t.Context(), "mon"), v.pool.Present().CreateSnapshot(t.Context(), "mon"))
	v.snapshots.changing.Unlock()
	check(t, err)
	check(t, v.snapshots.update(t.Context()))
	expect(t, dial(t, socket, "vol@mon"), []byte("later"), 0)
	if err := first.Do(nbdtest.Read, make([]byte, 1), 0); err == nil {
		t.Error("the deleted snapshot's client can still read")
	}

	check(t, g.Close())
	g = serve(t, p)
	<-g.Usable()
	v = g.volumes[0]
	expect(t, dial(t, socket, "vol@mon"), []byte("later"), 0)
	check(t, v.pool.Present().DeleteSnapshot(t.Context(), "mon"))
	eventually(t, "the export is gone", func() bool { return !exported() })
	if _, err := v.snapshots.lookup(t.Context(), "mon"); !errors.Is(err, rmr.ErrNoSnapshot) {
		t.Errorf("looking up a deleted snapshot gave %v", err)
	}
}

func TestReserveOutwaitsAClientThatIsLeaving(t *testing.T) {
	newRunDir(t)
	p := newPool(t, "vol", newMember(t))
	g := serve(t, p)
	<-g.Usable()
	c := dial(t, p.Listen[0], "vol")
	if _, err := g.volumes[0].reserve(t.Context(), "too early"); !errors.Is(err, nbd.ErrInUse) {
		t.Fatalf("reserving under a client gave %v", err)
	}
	c.Close()
	release, err := g.volumes[0].reserve(t.Context(), "it is being restored")
	check(t, err)
	release()
}
