package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"syscall"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/doctor"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/placement"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	minChunk   = 128 << 10
	maxChunk   = 1 << 20
	maxMembers = 4
	smallBlock = 512
	largeBlock = 4096

	// nodePatience is how long create waits for nodes that do not listen yet.
	nodePatience = 5 * time.Second
)

func createCommand() *urfave.Command {
	return &urfave.Command{
		Name: "create", Usage: "create a pool on one to four members", ArgsUsage: "POOL",
		Description: "The members get the ids 1, 2, ... in the order given. The new pool reads as zeros.\n" +
			"A node that it needs, and that refuses connections, gets " + nodePatience.String() + " to start.",
		Flags: poolFlags(
			&urfave.StringFlag{Name: "size", Usage: "the pool's `SIZE`, as in 100G or 1.5T (required)"},
			&urfave.StringFlag{Name: "chunk-size", Value: "128K", Usage: "track what a member has missed in pieces of `SIZE`: 128K, 256K, 512K or 1M"},
			&urfave.StringFlag{Name: "block-size", Usage: "the sector `SIZE`: 512 or 4096", DefaultText: "512, or 4096 if a member's disk has such sectors"},
			&urfave.IntFlag{Name: "min-copies", Usage: "write only while `W` members are up", DefaultText: "half of them, rounded up"},
			copiesFlag(),
			witnessFlag(),
			ignoredYes(),
		),
		Action: poolAction(create),
	}
}

func create(c *urfave.Context, pool string) error {
	config, err := shapeFlags(c)
	if err != nil {
		return err
	}
	config.Witness, err = witnessPaths(c)
	if err != nil {
		return err
	}
	config.Name = pool
	config.MinCopies = c.Int("min-copies")
	return withMembers(c, pool, func(client *gateway.Client, given [][]rtrs.Addr) error {
		var choice placement.Choice
		err := whileNodesStart(c.Context, func() (err error) {
			choice, err = place(c, client, config, withoutWitness(given, config.Witness))
			if err != nil {
				return err
			}
			config.Members = choice.Members
			if err := checkMembers(c, config); err != nil {
				return err
			}
			return client.Create(c.Context, config)
		})
		warn(c, pool, choice.Findings)
		if err != nil {
			return err
		}
		say(c, "pool %s: created, %s", pool, size.Format(config.Size))
		sayMembers(c, config)
		reportDisks(c, client, config)
		return nil
	})
}

// whileNodesStart repeats an attempt that has failed because a node does not listen, for up to nodePatience.
// It goes by the error's text, since an error about several nodes keeps only that of their causes.
func whileNodesStart(ctx context.Context, attempt func() error) error {
	const pause = 100 * time.Millisecond
	deadline := time.Now().Add(nodePatience)
	for {
		err := attempt()
		refused := err != nil && strings.Contains(err.Error(), syscall.ECONNREFUSED.Error())
		if !refused || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// checkMembers compares the number of members with the flags.
func checkMembers(c *urfave.Context, config rmr.CreateConfig) error {
	members := len(config.Members)
	switch {
	case config.Witness != nil && members != 2:
		return cli.Usagef("--witness needs exactly two members on other nodes, not %d", members)
	case members > maxMembers:
		return cli.Usagef("a pool has 1 to %d members, not %d; commas join the paths of one member, and --copies chooses among more nodes", maxMembers, members)
	case c.IsSet("min-copies") && (config.MinCopies < 1 || config.MinCopies > members):
		return cli.Usagef("--min-copies must be from 1 to the number of members, %d", members)
	}
	return nil
}

// sayMembers lists the members of a new pool.
func sayMembers(c *urfave.Context, config rmr.CreateConfig) {
	for i, paths := range config.Members {
		say(c, "  member %d: %s", i+1, rtrs.FormatPaths(paths))
	}
	if config.Witness != nil {
		say(c, "  member %d: %s (witness)", len(config.Members)+1, rtrs.FormatPaths(config.Witness))
	}
}

// shapeFlags reads the sizes. It leaves the block size at 0 for the members' disks to decide.
func shapeFlags(c *urfave.Context) (config rmr.CreateConfig, err error) {
	bytes, sizeErr := poolSize(c)
	chunk, chunkErr := sizeFlag(c, "chunk-size")
	block, blockErr := sizeFlag(c, "block-size")
	if err := cmp.Or(sizeErr, chunkErr, blockErr); err != nil {
		return config, err
	}
	isPowerOfTwo := chunk&(chunk-1) == 0
	unit := cmp.Or(block, smallBlock)
	switch {
	case chunk < minChunk || chunk > maxChunk || !isPowerOfTwo:
		return config, cli.Usagef("--chunk-size must be 128K, 256K, 512K or 1M")
	case c.IsSet("block-size") && block != smallBlock && block != largeBlock:
		return config, cli.Usagef("--block-size must be 512 or 4096")
	case bytes%unit != 0:
		return config, cli.Usagef("--size must be a multiple of the block size, %d; the next is %s", unit, size.Exact(bytes-bytes%unit+unit))
	}
	return rmr.CreateConfig{Size: bytes, ChunkSize: int(chunk), BlockSize: int(block)}, nil
}

// reportDisks says how the new pool suits its disks. The pool exists, so nothing here fails the command.
func reportDisks(c *urfave.Context, client *gateway.Client, config rmr.CreateConfig) {
	rooms, _ := client.Rooms(c.Context, config.Name, config.Members)
	block := cmp.Or(config.BlockSize, smallBlock)
	large := slices.IndexFunc(rooms, func(r rmr.Room) bool { return r.Sector > smallBlock })
	if config.BlockSize == 0 && large >= 0 {
		block = largeBlock
		say(c, "  it has blocks of %d bytes, because %s has a disk with such sectors; nbd-client needs -b %[1]d", block, rooms[large].Address)
	}
	warn(c, config.Name, doctor.JudgeSpace(rooms, config.Size, 0))
	warn(c, config.Name, doctor.JudgeSectors(rooms, block))
}
