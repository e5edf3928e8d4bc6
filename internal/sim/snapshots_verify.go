package sim

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// verifySnapshots checks all snapshots of a pool at rest. It returns false if something came in between.
func (p *pool) verifySnapshots() bool {
	if !p.album.begun {
		return true
	}
	a := p.current
	ctx := context.Background()
	// That settles the fate of a call that has failed.
	_, writeErr := a.open.WriteAt(nil, 0)
	list, listErr := a.open.Snapshots(ctx)
	if writeErr != nil || listErr != nil || a != p.current || !p.atRest() {
		return false
	}
	if err := p.checkList(list, a.status()); err != nil {
		a.fail("%w", err)
	}
	var older *rmr.Snapshot
	var olderImage []byte
	for i, s := range p.album.having(kept) {
		if p.w.failed() || s.doubtful {
			continue
		}
		image, err := a.readWholeSnapshot(s)
		if errors.Is(err, syscall.EIO) && list[i].State == rmr.SnapshotDamaged {
			continue
		}
		open, openErr := a.open.OpenSnapshot(ctx, s.name)
		if err != nil || openErr != nil {
			return false
		}
		a.checkExtents("a hole", s, image, make([]byte, len(image)), open.Extent)
		if older != nil {
			a.checkExtents("unchanged", s, image, olderImage, func(off, limit int64) (int64, bool, error) {
				n, changed, err := open.ChangedSince(older, off, limit)
				return n, !changed, err
			})
		}
		older, olderImage = open, image
	}
	return true
}

// checkExtents demands that two images are equal wherever extent claims so.
func (a *attachment) checkExtents(claim string, s *shot, image, other []byte, extent func(off, limit int64) (int64, bool, error)) {
	for off, size := int64(0), int64(len(image)); off < size; {
		n, claimed, err := extent(off, size-off)
		if errors.Is(err, rmr.ErrNoSnapshot) && a.pool.album.tight {
			s.missed = true // a write has had it dropped meanwhile, which the next list must admit
			return
		}
		if err != nil {
			a.explain(err)
			return
		}
		if claimed && (off+n > int64(len(other)) || !bytes.Equal(image[off:off+n], other[off:off+n])) {
			a.fail("P6: snapshot %s calls %d bytes at %d %s, which is not so", s.name, n, off, claim)
		}
		off += n
	}
}

// letWritesThrough lifts the policy under which a full space would keep the pool from healing.
func (a *attachment) letWritesThrough(status rmr.Status) {
	if status.SnapshotFull == rmr.FailWrites {
		a.w.spawn(func() { _ = a.open.SetSnapshotPolicy(context.Background(), rmr.DropOldest) }) // the next round tries again
	}
	damaged := func(warning string) bool { return strings.Contains(warning, "index of its snapshots is damaged") }
	if slices.ContainsFunc(status.Warnings, damaged) && !a.pool.causes.ioErrors && !a.pool.causes.recovered {
		a.fail("P6: %v", status.Warnings)
	}
}

// emptyAlbums deletes all snapshots, and demands that they leave nothing in use.
func (w *world) emptyAlbums() {
	for _, p := range w.pools {
		a := p.current
		for _, s := range p.album.having(kept) {
			if err := a.open.DeleteSnapshot(context.Background(), s.name); err != nil {
				return // an operation that is still under way may have ended the gateway
			}
			s.standing = gone
		}
		if s := a.status().Snapshots; s != nil && (s.UsedBytes != 0 || s.Fullness != 0) {
			p.fail("P6: no snapshot is left, and the status is %+v", *s)
		}
	}
}
