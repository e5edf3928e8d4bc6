package main

import (
	"fmt"
	"io"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

func inspectCommand() *urfave.Command {
	return &urfave.Command{
		Name:        "inspect",
		Usage:       "describe the store in a file or on a device",
		ArgsUsage:   "PATH",
		Description: "It needs no daemon and writes nothing. Of a store in use it shows what has reached the disk.",
		Flags: []urfave.Flag{
			cli.JSONFlag(),
			&urfave.BoolFlag{Name: "maps", Usage: "list the first 1,000 ranges of each map", DisableDefaultText: true},
			// Of no effect, so that a script can give every command the same flags.
			&urfave.StringFlag{Name: "dir", Hidden: true},
			&urfave.StringFlag{Name: "config", Hidden: true},
		},
		Action: inspect,
	}
}

func inspect(c *urfave.Context) error {
	info, err := stord.Inspect(c.Args().First())
	if err != nil {
		return err
	}
	if !c.Bool("maps") {
		info = stord.WithoutRanges(info)
	}
	if c.Bool("json") {
		return cli.PrintJSON(c, info)
	}
	printInfo(c.App.Writer, info)
	return nil
}

func printInfo(w io.Writer, info node.Info) {
	t := newTable(w, "pool", info.Pool)
	defer t.end()
	t.row("state", info.State)
	t.row("format version", fmt.Sprint(info.FormatVersion))
	if info.State == "label" {
		return
	}
	if info.State != stord.Witness {
		t.row("checksums", checksumState(info))
	}
	t.row("pool id", info.PoolID)
	t.row("store id", info.StoreID)
	if info.State != stord.Witness {
		printShape(t, info)
	}
	t.row("view", info.View)
	t.row("min copies", fmt.Sprint(info.MinCopies))
	if info.Damaged {
		t.row("damage", "a sector of the maps is bad; the store will be compared with a peer's when it joins")
	}
	for _, m := range info.Members {
		text := m.State + ", " + m.Address
		if m.ID == info.Member {
			text += " (this store)"
		}
		t.row(fmt.Sprintf("member %d", m.ID), text)
	}
	for _, m := range info.Maps {
		t.row("map "+m.Name, size.Format(m.Bytes))
		for _, r := range m.Ranges {
			t.row("", fmt.Sprintf("  offset %d, length %d", r[0], r[1]))
		}
	}
}

func printShape(t *table, info node.Info) {
	t.row("size", fmt.Sprintf("%s (%d bytes)", size.Format(info.Size), info.Size))
	if info.SnapshotBytes > 0 {
		t.row("for snapshots", fmt.Sprintf("%s (%d bytes), behind the pool's data", size.Format(info.SnapshotBytes), info.SnapshotBytes))
	}
	t.row("data offset", fmt.Sprint(info.DataOffset))
	t.row("chunk size", size.Format(int64(info.ChunkSize)))
	t.row("block size", fmt.Sprint(info.BlockSize))
}
