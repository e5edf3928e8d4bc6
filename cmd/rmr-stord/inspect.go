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
	defer t.End()
	t.Row("state", info.State)
	t.Row("format version", fmt.Sprint(info.FormatVersion))
	if info.State == "label" {
		return
	}
	if info.State != stord.Witness {
		t.Row("checksums", checksumState(info))
	}
	t.Row("pool id", info.PoolID)
	t.Row("store id", info.StoreID)
	if info.State != stord.Witness {
		printShape(t, info)
	}
	t.Row("view", info.View)
	t.Row("min copies", fmt.Sprint(info.MinCopies))
	if info.Damaged {
		t.Row("damage", "a sector of the maps is bad; the store will be compared with a peer's when it joins")
	}
	for _, m := range info.Members {
		text := m.State + ", " + m.Address
		if m.ID == info.Member {
			text += " (this store)"
		}
		t.Row(fmt.Sprintf("member %d", m.ID), text)
	}
	for _, m := range info.Maps {
		t.Row("map "+m.Name, size.Format(m.Bytes))
		for _, r := range m.Ranges {
			t.Row("", fmt.Sprintf("  offset %d, length %d", r[0], r[1]))
		}
	}
}

func printShape(t cli.Table, info node.Info) {
	t.Row("size", fmt.Sprintf("%s (%d bytes)", size.Format(info.Size), info.Size))
	if info.SnapshotBytes > 0 {
		t.Row("for snapshots", fmt.Sprintf("%s (%d bytes), behind the pool's data", size.Format(info.SnapshotBytes), info.SnapshotBytes))
	}
	t.Row("data offset", fmt.Sprint(info.DataOffset))
	t.Row("chunk size", size.Format(int64(info.ChunkSize)))
	t.Row("block size", fmt.Sprint(info.BlockSize))
}
