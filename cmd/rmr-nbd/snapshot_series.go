package main

import (
	"slices"
	"strings"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	seriesMark       = ".auto-"
	seriesTimeLayout = "20060102T150405Z"
)

// series is the snapshots that `snapshot create --keep` has taken under one name. They are known by the
// form of their names, which the command refuses for any other snapshot.
type series string

// seriesOf reports whether a snapshot belongs to a series, and to which.
func seriesOf(name string) (s series, ok bool) {
	i := strings.LastIndex(name, seriesMark)
	if i < 0 {
		return "", false
	}
	s = series(name[:i])
	taken, err := time.Parse(seriesTimeLayout, name[i+len(seriesMark):])
	return s, err == nil && s.nameAt(taken) == name
}

func (s series) nameAt(t time.Time) string {
	return string(s) + seriesMark + t.UTC().Format(seriesTimeLayout)
}

// names picks the series out of a pool's snapshots, and keeps their order.
func (s series) names(all []rmr.SnapshotInfo) []string {
	var names []string
	for _, snapshot := range all {
		owner, ok := seriesOf(snapshot.Name)
		if ok && owner == s {
			names = append(names, snapshot.Name)
		}
	}
	return names
}

// nextName takes a later second if this one has its snapshot already.
func (s series) nextName(taken []string, now time.Time) string {
	for slices.Contains(taken, s.nameAt(now)) {
		now = now.Add(time.Second)
	}
	return s.nameAt(now)
}

// extend takes a snapshot, and only then deletes all but the newest keep.
// A pool that can have no more snapshots loses one of the series first.
func (s series) extend(c *urfave.Context, r gateway.Remote, keep int) error {
	all, err := fetchSnapshots(c, r)
	if err != nil {
		return err
	}
	older := s.names(all)
	next := s.nextName(older, time.Now())
	if len(all) >= rmr.MaxSnapshots {
		older, err = expireOldest(c, r, older)
		if err != nil {
			return err
		}
	}
	if err := takeSnapshot(c, r, next); err != nil {
		return err
	}
	excess := max(len(older)+1-keep, 0)
	for _, name := range older[:excess] {
		if _, err := expire(c, r, name); err != nil {
			return err
		}
	}
	return nil
}

// expireOldest deletes the oldest snapshot that is not attached, but never the newest, and returns the others.
func expireOldest(c *urfave.Context, r gateway.Remote, names []string) ([]string, error) {
	for i := range len(names) - 1 {
		gone, err := expire(c, r, names[i])
		if err != nil {
			return nil, err
		}
		if gone {
			return slices.Concat(names[:i], names[i+1:]), nil
		}
	}
	return names, nil
}

// expire leaves a snapshot that is attached for a later run.
func expire(c *urfave.Context, r gateway.Remote, name string) (gone bool, err error) {
	_, err = gateway.DeleteSnapshot.Call(c.Context, r.Socket, name, nil)
	switch {
	case err == nil:
		say(c, "pool %s: snapshot %s is deleted", r.Status.Pool, name)
	case control.Is(err, gateway.ErrSnapshotAttached):
		warnOf(c, r.Status.Pool, "snapshot "+name+" is kept for as long as it is attached")
		return false, nil
	case control.Is(err, rmr.ErrNoSnapshot): // It has been dropped meanwhile.
	default:
		return false, err
	}
	return true, nil
}
