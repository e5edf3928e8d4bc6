package rmr

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/copier"
)

// ErrWrongBase means that the target of [CopyChanges] does not hold the older snapshot.
var ErrWrongBase = copier.ErrWrongBase

// CopySource is a disk that can be copied, such as a [Snapshot], or a [Pool] that nobody writes to.
// Its methods are called from several goroutines.
type CopySource interface {
	io.ReaderAt
	Size() int64
	// Extent is as [Pool.Extent]. A disk that does not know its holes reports none.
	Extent(off, limit int64) (n int64, hole bool, err error)
}

// CopyTarget is a disk that can be overwritten, such as a [Pool]. Requests start at multiples
// of 4 KiB, and end at one or at the end of a source.
type CopyTarget interface {
	CopySource
	io.WriterAt
	// Zero makes a range read as zeros, and gives its space back if it can.
	Zero(off, n int64) error
	// Flush makes all changes durable.
	Flush() error
}

// CopyConfig holds the options of a copy. Its zero value is ready.
type CopyConfig struct {
	// Progress is called by one goroutine at a time. With CompareAll it first follows the comparison.
	Progress func(done, total int64)
	// BeforeWrite is called once, when the target has passed all checks. Its error ends the copy.
	BeforeWrite func() error
	// CompareAll makes CopyChanges compare all of the target, and not only samples.
	CompareAll bool
}

// CopyResult counts the bytes of a copy.
type CopyResult struct {
	// Written were sent as data, and Zeroed were cleared on the target without being sent.
	Written, Zeroed int64
	// Compared were read from the target, to see that it holds the older snapshot.
	Compared int64
}

// Copy makes the start of the target equal to the source, and flushes it. It keeps several requests
// in flight, and writes no block of zeros as data. When ctx ends it waits for those requests.
func Copy(ctx context.Context, to CopyTarget, from CopySource, cfg CopyConfig) (CopyResult, error) {
	result, err := copier.Whole(ctx, to, from, copier.Config(cfg))
	return CopyResult(result), err
}

// ChangeMap tells what differs between two snapshots, as [Snapshot.ChangedSince] does.
type ChangeMap func(off, limit int64) (n int64, changed bool, err error)

// SnapshotSet is the snapshots of one pool. A [Pool] is one, and a client of its NBD exports can be.
type SnapshotSet interface {
	Snapshots(ctx context.Context) ([]SnapshotInfo, error)
	SnapshotData(ctx context.Context, name string) (CopySource, error)
	SnapshotChanges(ctx context.Context, older, newer string) (ChangeMap, error)
}

// SnapshotData is [Pool.OpenSnapshot], for [SnapshotSet].
func (p *Pool) SnapshotData(ctx context.Context, name string) (CopySource, error) {
	s, err := p.OpenSnapshot(ctx, name)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// SnapshotChanges is [Snapshot.ChangedSince], for [SnapshotSet].
func (p *Pool) SnapshotChanges(ctx context.Context, older, newer string) (ChangeMap, error) {
	from, err := p.OpenSnapshot(ctx, older)
	if err != nil {
		return nil, err
	}
	to, err := p.OpenSnapshot(ctx, newer)
	if err != nil {
		return nil, err
	}
	return func(off, limit int64) (int64, bool, error) { return to.ChangedSince(from, off, limit) }, nil
}

// CopyChanges is [Copy] of the newer snapshot, for a target that holds the older one: it writes only
// what has changed. After an interruption it can be called again.
//
// It first compares samples of the target, and if one is wrong it writes nothing and fails with
// [ErrWrongBase]. A target that differs only in a few places can pass, unless cfg has CompareAll.
func CopyChanges(ctx context.Context, to CopyTarget, from SnapshotSet, older, newer string, cfg CopyConfig) (CopyResult, error) {
	inc, err := openIncrement(ctx, from, snapshotPair{older, newer})
	if err != nil {
		return CopyResult{}, err
	}
	result, err := copier.Changes(ctx, to, inc, copier.Config(cfg))
	return CopyResult(result), err
}

type snapshotPair struct{ older, newer string }

func openIncrement(ctx context.Context, set SnapshotSet, pair snapshotPair) (inc copier.Increment, err error) {
	list, err := set.Snapshots(ctx)
	if err != nil {
		return inc, err
	}
	nearby, err := nearbyPairs(list, pair)
	if err != nil {
		return inc, err
	}
	inc.Older, err = set.SnapshotData(ctx, pair.older)
	if err != nil {
		return inc, err
	}
	inc.Newer, err = set.SnapshotData(ctx, pair.newer)
	if err != nil {
		return inc, err
	}
	changed, err := set.SnapshotChanges(ctx, pair.older, pair.newer)
	if err != nil {
		return inc, err
	}
	inc.Changed = copier.Map(changed)
	for _, p := range nearby {
		changed, err := set.SnapshotChanges(ctx, p.older, p.newer)
		if err != nil {
			return inc, err
		}
		inc.Nearby = append(inc.Nearby, copier.Map(changed))
	}
	return inc, nil
}

// nearbyPairs picks the pairs in whose changes a target with another of the snapshots would differ.
// Beside the neighbours it takes the oldest and the newest, since a neighbour may differ in nothing.
func nearbyPairs(list []SnapshotInfo, of snapshotPair) ([]snapshotPair, error) {
	position := func(name string) int {
		return slices.IndexFunc(list, func(s SnapshotInfo) bool { return s.Name == name })
	}
	older, newer, last := position(of.older), position(of.newer), len(list)-1
	switch {
	case older < 0:
		return nil, fmt.Errorf("%w: %s", ErrNoSnapshot, of.older)
	case newer < 0:
		return nil, fmt.Errorf("%w: %s", ErrNoSnapshot, of.newer)
	case older >= newer:
		return nil, fmt.Errorf("snapshot %s is not older than %s", of.older, of.newer)
	}
	var pairs []snapshotPair
	if older > 0 {
		pairs = append(pairs, snapshotPair{list[older-1].Name, of.older}, snapshotPair{list[0].Name, of.older})
	}
	if newer < last {
		pairs = append(pairs, snapshotPair{of.newer, list[newer+1].Name}, snapshotPair{of.newer, list[last].Name})
	}
	return slices.Compact(pairs), nil
}
