package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/doctor"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// screen lays out the status for people.
type screen struct {
	paths bool // with every statistic
	bars  bool
	flags string // what a suggested command needs in order to find the pool
}

func newScreen(c *urfave.Context) screen {
	return screen{paths: c.Bool("paths"), bars: cli.IsTerminal(c.App.Writer), flags: reachFlags(c)}
}

func (sc screen) render(all []gateway.Status) string {
	var b strings.Builder
	t := cli.NewTable(&b, "  ")
	for i, s := range all {
		if i > 0 {
			t.Line("")
		}
		t.Line(fmt.Sprintf("pool %s: %s", s.Pool, s.State))
		sc.pool(t, s)
		if len(s.Members) > 0 {
			sc.members(t, s)
			sc.pathTable(t, s)
			sc.notes(t, s)
		}
	}
	t.End()
	return b.String()
}

func (sc screen) pool(t cli.Table, s gateway.Status) {
	if s.Reason != "" {
		t.Row("reason", strings.TrimPrefix(s.Reason, "pool "+s.Pool+": "))
	}
	for _, warning := range s.Warnings {
		t.Row("warning", warning)
	}
	if s.Size > 0 {
		t.Row("size", fmt.Sprintf("%s (blocks of %d, chunks of %s)", size.Format(s.Size), s.BlockSize, size.Exact(int64(s.ChunkSize))))
		t.Row("copies", fmt.Sprintf("%d of %d; writes need %d", s.Copies, len(s.DataMembers()), s.MinCopies))
		t.Row("checksums", sc.checksums(s))
		snapshotRows(t, s)
	}
	if len(s.BadOffsets) > 0 {
		t.Row("unreadable", "4 KiB at "+doctor.Offsets(s.BadOffsets, s.Size)+": bad on every member; reads fail until all 4 KiB are overwritten at once")
	}
	t.Row("holder", cmp.Or(s.Holder, "none"))
	if len(s.Assignees) > 0 {
		t.Row("assigned to", strings.Join(s.Assignees, ", "))
	}
	if s.Standby {
		t.Row("standby", "on this host")
	}
	if g := cmp.Or(s.Gateway, s.RemoteGateway); g != nil {
		var ways []string
		if g.Device != "" {
			ways = append(ways, device.LinkPath(s.Pool)+" ("+g.Device+")")
		}
		for _, a := range g.Listen {
			ways = append(ways, a.String())
		}
		if g.ReadOnly && ways != nil {
			ways = append(ways, "read-only")
		}
		if g.Migratable {
			ways = append(ways, "migratable")
		}
		if s.RemoteGateway != nil && ways != nil {
			ways = append(ways, "on the holder's host")
		}
		if g.Command {
			t.Row("served", fmt.Sprintf("no; a command (pid %d) holds it while it runs", g.PID))
		}
		if ways != nil {
			t.Row("served", strings.Join(ways, ", "))
		}
		for _, attached := range g.Snapshots {
			t.Row("attached", describeAttached(s.Pool, attached))
		}
	}
	if limits := describeLimits(s.Status); limits != "" {
		t.Row("limits", limits)
	}
	switch {
	case s.SyncPaused:
		t.Row("resync", "paused")
	case s.SyncRate > 0:
		t.Row("resync", "limited to "+size.Format(s.SyncRate)+"/s")
	}
}

// snapshotRows has none for a pool that has never had a snapshot.
func snapshotRows(t cli.Table, s gateway.Status) {
	if s.SnapshotSpace == 0 {
		return
	}
	t.Row("snapshots", doctor.SnapshotUse(s.Status))
	if s.Snapshots != nil && s.Snapshots.RollingBackTo != "" {
		t.Row("rollback", "to snapshot "+s.Snapshots.RollingBackTo+"; all I/O waits until it has finished")
	}
}

func (sc screen) checksums(s gateway.Status) string {
	if s.Checksums {
		return "yes"
	}
	var with []int
	for _, m := range s.DataMembers() {
		if m.Checksums {
			with = append(with, m.ID)
		}
	}
	state := "no"
	if with != nil {
		state = "only on " + memberList(with)
	}
	return state + "; to add them, run: rmr-nbd upgrade " + s.Pool + sc.flags
}

func (sc screen) members(t cli.Table, s gateway.Status) {
	t.Line("")
	t.Row("MEMBER", "STATE", "ADDRESS", "SAFE TO STOP", "TO SYNC")
	for _, m := range s.Members {
		safe := "no"
		if m.SafeToStop {
			safe = "yes"
		}
		left := "-"
		if m.DirtyBytes > 0 {
			left = syncLeft(s, m)
		}
		if sc.bars && m.State == rmr.MemberSyncing && s.Size > 0 {
			total := s.Size + s.SnapshotSpace
			left = bar(max(total-m.DirtyBytes, 0), total) + " " + left
		}
		name := memberName(m)
		if m.Witness {
			name += " (witness)"
		}
		t.Row(name, string(m.State), m.Address, safe, left)
	}
}

func bar(done, total int64) string {
	const width = 20
	filled := int(width * float64(done) / float64(total))
	filled = min(max(filled, 0), width)
	return "[" + strings.Repeat("=", filled) + strings.Repeat("-", width-filled) + "]"
}

// memberName is "?" for an address that has not said which member it is.
func memberName(m rmr.MemberStatus) string {
	if m.ID == 0 {
		return "?"
	}
	return fmt.Sprint(m.ID)
}

func syncLeft(s gateway.Status, m rmr.MemberStatus) string {
	left := size.Format(m.DirtyBytes)
	switch {
	case m.State != rmr.MemberSyncing:
	case s.SyncPaused:
		left += ", paused"
	case m.SyncSpeed > 0:
		seconds := min((m.DirtyBytes+m.SyncSpeed-1)/m.SyncSpeed, 1e9)
		left += fmt.Sprintf(" at %s/s, %s left", size.Format(m.SyncSpeed), time.Duration(seconds)*time.Second)
	}
	return left
}

func (sc screen) notes(t cli.Table, s gateway.Status) {
	var notes []string
	for _, m := range s.Members {
		if m.Reason != "" {
			notes = append(notes, fmt.Sprintf("member %s: %s", memberName(m), m.Reason))
		}
		if m.BadBlocks > 0 {
			notes = append(notes, fmt.Sprintf("member %s: %s", memberName(m), doctor.BadBlocks(m.BadBlocks, m.MendedBlocks)))
		}
		if m.ObsoleteAddress != "" {
			notes = append(notes, sc.moved(s, m)...)
		}
		for _, p := range m.Paths {
			name := fmt.Sprintf("member %s, path %s:", memberName(m), p.Addr)
			if sc.paths {
				notes = append(notes, name+" "+cmp.Or(p.Reason, p.State))
				notes = append(notes, pathDetails(p)...)
			} else if p.Reason != "" && !repeatsMember(m, p) {
				notes = append(notes, name+" "+p.Reason)
			}
		}
	}
	if notes != nil {
		t.Line("")
	}
	for _, note := range notes {
		t.Row(note)
	}
}

func (sc screen) moved(s gateway.Status, m rmr.MemberStatus) []string {
	where := ""
	if s.Gateway == nil && s.RemoteGateway == nil && s.Holder != "" {
		where = " on the host of its gateway"
	}
	lines := []string{fmt.Sprintf("member %d: %s; to mend that, run%s:", m.ID, doctor.Moved(m), where)}
	for _, command := range doctor.MoveCommands(s.Pool, m, sc.flags) {
		lines = append(lines, "  "+command)
	}
	return lines
}
