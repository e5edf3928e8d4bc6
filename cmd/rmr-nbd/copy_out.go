package main

import (
	"errors"
	"fmt"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/internal/nbdclient"
	"github.com/rmr-nbd/rmr/internal/rawdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// backup is one copy of a snapshot to an image.
type backup struct {
	c          *urfave.Context
	gateway    gateway.Remote
	source     string // as the user gave it
	target     string
	newer      rmr.SnapshotInfo
	older      rmr.SnapshotInfo // without a name for a full copy
	compareAll bool
}

func copyOut(c *urfave.Context, source, target string) error {
	pool, name, err := parseSnapshot(source)
	if err != nil {
		return err
	}
	if c.IsSet("since") {
		if err := rmr.CheckSnapshotName(c.String("since")); err != nil {
			return cli.Usagef("--since: %w", err)
		}
	}
	if err := checkNoPoolMeant(c, pool, target); err != nil {
		return err
	}
	return withGateway(c, pool, func(r gateway.Remote) error {
		b := &backup{c: c, gateway: r, source: source, target: target, compareAll: c.Bool("compare-all")}
		if err := b.findSnapshots(name); err != nil {
			return err
		}
		result, err := b.run()
		if err != nil {
			return b.explain(err)
		}
		say(c, "pool %s: snapshot %s is copied to %s: %s", pool, name, target, describeCopy(result))
		return nil
	})
}

// checkNoPoolMeant keeps a pool's name from being taken for that of a file, even of one that exists.
func checkNoPoolMeant(c *urfave.Context, sourcePool, target string) error {
	if target != sourcePool && !isKnownPool(c, target) {
		return nil
	}
	return cli.Usagef("%s is a pool; give the NBD URI of its socket, or ./%[1]s for a file of that name; "+
		"`rmr-nbd snapshot rollback` takes a pool back to its snapshot, and `rmr-nbd clone` makes a new pool of one", target)
}

// isKnownPool asks the config file and the gateways on this host.
func isKnownPool(c *urfave.Context, name string) bool {
	if rmr.CheckName(name) != nil {
		return false
	}
	configured, _ := settings.Pools(c) // A mistake in the file must not stop the backups of a running pool.
	if slices.Contains(configured, name) {
		return true
	}
	_, err := gateway.Find(c.Context, name, rmr.ID{})
	return err == nil
}

func (b *backup) findSnapshots(name string) (err error) {
	b.newer, err = fetchSource(b.c, b.gateway, name)
	if err != nil {
		return err
	}
	if b.c.IsSet("since") {
		b.older, err = fetchSource(b.c, b.gateway, b.c.String("since"))
	}
	return err
}

func (b *backup) incremental() bool { return b.older.Name != "" }

func (b *backup) run() (rmr.CopyResult, error) {
	if nbdclient.IsURI(b.target) {
		return b.toExport()
	}
	return b.toDisk()
}

func (b *backup) toExport() (rmr.CopyResult, error) {
	conn, err := dialImage(b.c, b.target)
	if err != nil {
		return rmr.CopyResult{}, err
	}
	defer conn.Close()
	if conn.ReadOnly() {
		return rmr.CopyResult{}, fmt.Errorf("%s is read-only", b.target)
	}
	if b.newer.Size%int64(conn.Alignment()) != 0 {
		return rmr.CopyResult{}, fmt.Errorf("%s takes only blocks of %d bytes, and the snapshot's %d bytes are no multiple of that",
			b.target, conn.Alignment(), b.newer.Size)
	}
	return b.copyTo(conn, func() error { return b.allowOverwrite(conn, b.newer.Size) })
}

func (b *backup) toDisk() (rmr.CopyResult, error) {
	content, err := b.content()
	if err != nil {
		return rmr.CopyResult{}, err
	}
	disk, err := rawdisk.OpenTarget(b.target, b.newer.Size, content)
	if err != nil {
		return rmr.CopyResult{}, err
	}
	defer disk.Close()
	if b.incremental() && disk.IsFile() {
		present := disk.PresentSize()
		if present < b.older.Size || present > b.newer.Size {
			return rmr.CopyResult{}, fmt.Errorf("%w: it has %d bytes, and the snapshot has %d", rmr.ErrWrongBase, present, b.older.Size)
		}
		b.compareAll = b.compareAll || disk.BaseInDoubt()
	}
	result, err := b.copyTo(disk, func() error {
		if err := b.allowOverwrite(disk, disk.PresentSize()); err != nil {
			return err
		}
		return disk.Begin()
	})
	if err != nil {
		return result, err
	}
	return result, disk.Finish()
}

func (b *backup) content() (rawdisk.Content, error) {
	status, err := fetchStatus(b.c, b.gateway)
	if err != nil {
		return rawdisk.Content{}, err
	}
	content := rawdisk.Content{Snapshot: snapshotIdentity(status.ID, b.newer)}
	if b.incremental() {
		content.Since = snapshotIdentity(status.ID, b.older)
	}
	return content, nil
}

const salvageAdvice = "to save what can be read, run `qemu-img convert --salvage` from the snapshot's NBD export to a new file"

// allowOverwrite decides whether the first bytes of the target may be lost. The copy of a damaged snapshot
// would stop at its unreadable range and leave neither the old data nor the new, so --yes does not allow that.
func (b *backup) allowOverwrite(target rmr.CopySource, bytes int64) error {
	if b.newer.State != rmr.SnapshotDamaged {
		return confirmOverwrite(b.c, target, bytes, fmt.Sprintf("this overwrites %s with %s", b.target, b.source))
	}
	occupied, err := holdsData(target, bytes)
	if err != nil {
		return err
	}
	if occupied {
		return fmt.Errorf("the snapshot is damaged, and a part of it would replace the data in %s; nothing was written; copy another snapshot, or %s",
			b.target, salvageAdvice)
	}
	return nil
}

func (b *backup) copyTo(target rmr.CopyTarget, prepare func() error) (rmr.CopyResult, error) {
	snapshots := &remoteSnapshots{gateway: b.gateway}
	defer snapshots.close()
	return runCopy(b.c, prepare, func(config rmr.CopyConfig) (rmr.CopyResult, error) {
		if b.incremental() {
			config.CompareAll = b.compareAll
			return rmr.CopyChanges(b.c.Context, target, snapshots, b.older.Name, b.newer.Name, config)
		}
		source, err := snapshots.SnapshotData(b.c.Context, b.newer.Name)
		if err != nil {
			return rmr.CopyResult{}, err
		}
		return rmr.Copy(b.c.Context, target, source, config)
	})
}

func (b *backup) explain(err error) error {
	if errors.Is(err, rmr.ErrWrongBase) {
		return fmt.Errorf("copy %s to %s: %w; nothing was written; give --since the snapshot that it holds, or leave that out for a full copy",
			b.source, b.target, err)
	}
	present, lookupErr := fetchSnapshot(b.c, b.gateway, b.newer.Name)
	if errors.Is(lookupErr, rmr.ErrNoSnapshot) {
		return fmt.Errorf("copy %s: the snapshot was deleted or dropped meanwhile, so %s is no whole copy of it", b.source, b.target)
	}
	partial, wrote := errors.AsType[partialCopyError](err)
	damaged := b.newer.State == rmr.SnapshotDamaged || present.State == rmr.SnapshotDamaged
	if wrote && damaged {
		return fmt.Errorf("copy %s: %w; the snapshot is damaged, so no copy of it can be whole; %s", b.source, partial.cause, salvageAdvice)
	}
	return fmt.Errorf("copy %s: %w", b.source, err)
}
