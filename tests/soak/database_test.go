//go:build soak || guest

package soak

import (
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/internal/bank"
	"github.com/rmr-nbd/rmr/internal/rig"
)

const databaseFile = "bank.db"

// disk is a way to make a gateway's pool a block device.
type disk interface {
	gatewayFlags() []string
	// attach returns what mount takes: a device, or a file.
	attach(*rig.Pool) string
	// fail makes all I/O fail, once the gateway is gone. detach follows the unmount.
	fail(*rig.Pool)
	detach(*rig.Pool)
}

type computeHost struct {
	*rig.Pool
	disk       disk
	flags      []string
	mountPoint string
}

func (s *site) newComputeHost(h *rig.Rig, d disk) *computeHost {
	c := &computeHost{Pool: &rig.Pool{Host: h, Name: poolName}, disk: d, mountPoint: h.Path("mnt")}
	c.flags = append(d.gatewayFlags(), s.gatewayFlags...)
	h.Must(os.Mkdir(c.mountPoint, 0o700))
	s.t.Cleanup(func() { h.Try("umount", "--lazy", c.mountPoint) })
	return c
}

func (c *computeHost) start() {
	c.Serve(c.flags...)
	c.awaitPool()
}

func (c *computeHost) standBy() { c.StandBy(c.flags...) }

func (c *computeHost) awaitPool() {
	c.Await("this host serves it", func(s rig.PoolStatus) bool { return s.ServedHere })
}

// database is SQLite on ext4, on whichever host has the pool.
type database struct {
	host   *computeHost
	source string
	teller atomic.Pointer[bank.Teller]
}

func createDatabase(host *computeHost) *database {
	d := &database{host: host, source: host.disk.attach(host.Pool)}
	host.Host.Run("mkfs.ext4", "-q", "-F", "-b", "4096", d.source)
	host.Host.Run("mount", d.source, host.mountPoint)
	host.Host.Must(bank.Create(d.path(), "wal"))
	d.teller.Store(bank.Open(d.path(), 0))
	host.Host.T.Cleanup(func() { d.teller.Load().Stop() })
	d.advance()
	return d
}

func (d *database) path() string { return filepath.Join(d.host.mountPoint, databaseFile) }

func (d *database) committed() int64 { return d.teller.Load().Committed() }

// advance demands more transactions, and no error since the database came to this host.
func (d *database) advance() {
	before := d.committed()
	d.host.Host.Eventually("transactions go on", func() bool {
		d.host.Host.Must(d.teller.Load().Err())
		return d.committed() >= before+10
	})
}

// moveTo follows a failover. Every transaction that the old host has committed must be on the new one.
func (d *database) moveTo(next *computeHost) {
	old := d.host
	old.disk.fail(old.Pool)
	_ = d.teller.Load().Close() // It has lost its disk.
	old.Host.Run("umount", old.mountPoint)
	old.disk.detach(old.Pool)

	d.host = next
	d.source = next.disk.attach(next.Pool)
	next.Host.Run("mount", d.source, next.mountPoint)
	last, err := bank.Audit(d.path(), d.committed(), d.committed()+1)
	next.Host.Must(err)
	d.teller.Store(bank.Open(d.path(), last))
}

// finish reads the database anew from the pool, and checks the file system.
func (d *database) finish() {
	h := d.host.Host
	h.Must(d.teller.Load().Close())
	h.Run("umount", d.host.mountPoint)
	h.Run("e2fsck", "-fn", d.source)
	h.Run("mount", d.source, d.host.mountPoint)
	_, err := bank.Audit(d.path(), d.committed(), d.committed())
	h.Must(err)
	h.Run("umount", d.host.mountPoint)
	d.host.disk.fail(d.host.Pool)
	d.host.disk.detach(d.host.Pool)
}
