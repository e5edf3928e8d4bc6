//go:build integration

package disk

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

func TestBufferedWritesAreQueuedOnlyForReservedPages(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs"} {
		d := newFile(t, mountNew(t, fsType, 512), Buffered, testSize)
		page := fill(1, int64(unix.Getpagesize()))
		if queued(d.StartWriteAt, page, 0) {
			t.Errorf("%s: it took a page that has no space", fsType)
		}
		must(t, d.Reserve(0, 2*int64(len(page))))
		if queued(d.StartWriteAt, page, 512) || queued(d.StartWriteAt, page[:512], 0) {
			t.Errorf("%s: it took a part of a page", fsType)
		}
		if !queued(d.StartWriteAt, page, 0) {
			t.Errorf("%s: it declined a reserved page", fsType)
		}
		wantContent(t, d, 0, page)
	}
}

func TestQueuedWritesToAFrozenFileBlockNobodyAndKeepTheLock(t *testing.T) {
	const pages = 8
	dir := mountNew(t, "ext4", 512)
	d := newFile(t, dir, Buffered, testSize)
	page := fill(1, int64(unix.Getpagesize()))
	must(t, d.Reserve(0, pages*int64(len(page))))
	command(t, "fsfreeze", "--freeze", dir)
	results := make(chan error, pages)
	started := 0
	for i := range pages {
		if d.StartWriteAt(page, int64(i*len(page)), func(err error, _ *sched.Batch) { results <- err }, nil) {
			started++
		}
	}
	closeErr := d.Close()
	_, openErr := Open(d.path, Options{})
	command(t, "fsfreeze", "--unfreeze", dir)
	must(t, closeErr)
	wantError(t, openErr, ErrInUse)
	for range started {
		must(t, <-results)
	}
	wantContent(t, mustOpen(t, d.path, Options{}), 0, fill(1, pages*int64(len(page))))
}
