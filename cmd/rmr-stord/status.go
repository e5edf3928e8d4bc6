package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func statusCommand() *urfave.Command {
	return &urfave.Command{
		Name:  "status",
		Usage: "show the daemon's stores and paths",
		Flags: withDirFlags(cli.JSONFlag()),
		Action: withAdmin(func(c *urfave.Context, admin stord.Admin) error {
			status, err := admin.Status(c.Context)
			if err != nil {
				return err
			}
			if c.Bool("json") {
				return cli.PrintJSON(c, status)
			}
			w := c.App.Writer
			say(w, "%s: pid %d, listening on %s", status.Dir, status.PID, strings.Join(status.Listen, ", "))
			say(w, "")
			printStores(w, status.Stores)
			if stores := withData(status.Listed); len(stores) > 0 {
				printActivity(w, stores)
				printChecksums(w, stores)
			}
			printPaths(w, "PATH", status.Paths)
			printPaths(w, "PATH TO PEER", status.PeerPaths)
			return nil
		}),
	}
}

// withData returns the stores that are attached and hold a pool's data.
func withData(listed []stord.Store) (stores []stord.Store) {
	for _, s := range listed {
		if s.Attached && s.State != "label" && s.State != stord.Witness {
			stores = append(stores, s)
		}
	}
	return stores
}

func printActivity(w io.Writer, stores []stord.Store) {
	say(w, "")
	t := newTable(w, "POOL", "GATEWAY", "READS", "WRITES", "FLUSHES", "ERRORS", "SYNCED", "MAPS")
	defer t.End()
	for _, s := range stores {
		gateway := cmp.Or(s.Holder, "-")
		if s.Holder != "" && !s.Joined {
			gateway += " (not joined)"
		}
		var marked []string
		for _, m := range s.Maps {
			if m.Bytes > 0 {
				marked = append(marked, m.Name+": "+size.Format(m.Bytes))
			}
		}
		t.Row(s.Pool, gateway, traffic(s.Reads, s.ReadBytes), traffic(s.Writes, s.WrittenBytes), fmt.Sprint(s.Flushes), fmt.Sprint(s.Errors),
			size.Format(s.SyncedBytes), cmp.Or(strings.Join(marked, ", "), "clean"))
	}
}

func printChecksums(w io.Writer, stores []stord.Store) {
	say(w, "")
	t := newTable(w, "POOL", "CHECKSUMS", "BAD BLOCKS", "MENDED", "STILL BAD AT")
	defer t.End()
	for _, s := range stores {
		offsets := strings.Trim(fmt.Sprint(s.BadOffsets), "[]")
		t.Row(s.Pool, checksumState(s.Info), fmt.Sprint(s.BadBlocks), fmt.Sprint(s.MendedBlocks), cmp.Or(offsets, "-"))
	}
}

func traffic(requests, bytes uint64) string {
	return fmt.Sprintf("%d (%s)", requests, size.Format(int64(bytes)))
}

func printPaths(w io.Writer, title string, paths []rtrs.PathStats) {
	if len(paths) == 0 {
		return
	}
	say(w, "")
	t := newTable(w, title, "STATE", "VIA", "REQUESTS", "RECEIVED", "SENT", "IN FLIGHT", "LATENCY", "FAILOVERS", "RECONNECTS")
	for _, p := range paths {
		via := string(p.Transport)
		if p.Device != "" {
			via = fmt.Sprintf("%s/%d", p.Device, p.DevicePort)
		} else if p.Encrypted {
			via += "+tls"
		}
		t.Row(p.Name, p.State, cmp.Or(via, "-"), fmt.Sprint(p.Requests), size.Format(int64(p.BytesReceived)), size.Format(int64(p.BytesSent)),
			fmt.Sprint(p.InFlight), cli.LatencyCell(p), fmt.Sprint(p.Failovers), fmt.Sprintf("%d (%d failed)", p.Reconnects, p.FailedReconnects))
	}
	t.End()
	for _, p := range paths {
		if !p.Up && p.Reason != "" {
			say(w, "%s: %s", p.Name, p.Reason)
		}
	}
}
