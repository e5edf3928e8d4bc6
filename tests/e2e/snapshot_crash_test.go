//go:build integration

package e2e

import (
	"sync/atomic"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// indexBlock is the size of a record of the snapshots' index, and more than any message without data.
const indexBlock = 4 * kib

// crashRig is a pool with snapshots, whose gateway can be killed at a chosen point of a command.
type crashRig struct {
	*album
	relays []*rig.Relay
	fronts []*rig.Stord // of the relays
}

const crashSize = 12 * mib

// newCrashRig leaves two snapshots. The older one has copies of the first 10 MiB, and the newer one of the last.
func newCrashRig(t *testing.T) *crashRig {
	h := parallel(t)
	c := new(crashRig)
	members := h.Stords(2)
	for _, m := range members {
		relay := rig.NewRelay(m)
		c.relays = append(c.relays, relay)
		c.fronts = append(c.fronts, relay.Front)
	}
	p := h.Create("vol", crashSize, c.fronts).Serve()
	c.album = newAlbum(p, crashSize)
	p.Members = members
	h.Run("rmr-nbd", "set", "vol", "--snapshot-space", "24M")
	c.take("older")
	c.write(0, 10*mib)
	c.take("newer")
	c.write(crashSize-mib, mib)
	return c
}

// crash runs a command until so many bytes of data have reached the members, all together. Nothing
// reaches them after that, so the gateway dies at that very point. A new one is then started.
func (c *crashRig) crash(bytes int64, pattern string, command []string) {
	h := c.pool.Host
	h.T.Helper()
	var passed atomic.Int64
	var cut atomic.Bool
	c.filter(func(size int) bool {
		if size < indexBlock {
			return !cut.Load()
		}
		total := passed.Add(int64(size))
		if total >= bytes {
			cut.Store(true)
		}
		return total-int64(size) < bytes
	})
	running := h.Start(command...)
	h.Eventually("the command is under way", func() bool { return cut.Load() || !running.Running() })
	c.pool.Gateway.Kill()
	running.Expect(1, pattern)

	c.filter(func(int) bool { return true })
	relayed := rig.Pool{Host: h, Name: c.pool.Name, Members: c.fronts}
	c.pool.Gateway = relayed.Serve().Gateway
}

func (c *crashRig) filter(passes func(size int) bool) {
	for _, relay := range c.relays {
		relay.SetFilter(passes)
	}
}

func TestSnapshotRollbackOutlivesItsGateway(t *testing.T) {
	// A rollback goes in steps of 8 MiB. Each member gets the copies for the newer snapshot, and then the old data.
	for name, bytes := range map[string]int64{"while it copies": 2 * 4 * mib, "while it overwrites": 2 * 12 * mib} {
		t.Run(name, func(t *testing.T) {
			c := newCrashRig(t)
			c.crash(bytes, "it finishes by itself", c.command("rollback", "older", "--yes"))
			c.revert("older")
			c.check() // waits for the rollback
			c.checkAll()
		})
	}
}

func TestSnapshotDeletionOutlivesItsGateway(t *testing.T) {
	c := newCrashRig(t)
	h, store := c.pool.Host, c.pool.Members[0].File("vol")
	before := h.Allocated(store)

	// Both members get the record, and neither the trims that follow it.
	c.crash(2*indexBlock, "went away", c.command("delete", "older", "--yes"))
	c.forget("older")
	h.Eventually("its space is given back", func() bool { return h.Allocated(store) < before-9*mib })
	c.write(0, 4*mib)
	c.checkAll()
}

func TestSnapshotsOutliveACrashInAGrowth(t *testing.T) {
	// The growth writes a new index, and then moves the 11 MiB of copies that are in its way.
	for name, bytes := range map[string]int64{"at the new index": indexBlock, "among the copies": 2 * 9 * mib} {
		t.Run(name, func(t *testing.T) {
			c := newCrashRig(t)
			c.crash(bytes, "went away", c.growCommand(2*crashSize))
			c.checkAll()
			c.write(10*mib, mib)
			c.grow(2 * crashSize)
			c.checkAll()
		})
	}
}
