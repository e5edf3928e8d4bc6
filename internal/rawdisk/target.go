package rawdisk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
)

// Target is a file or device that is overwritten. Nothing on it changes before [Target.Begin].
type Target struct {
	*Source
	content  Content
	wanted   int64 // the size that a file is to have
	created  bool
	finished bool
}

// OpenTarget refuses what is in use or is no raw image. For a full copy it creates a missing file.
func OpenTarget(path string, size int64, content Content) (*Target, error) {
	t := &Target{content: content, wanted: size, created: content.Since == "" && !exists(path)}
	if t.created {
		if err := create(path); err != nil {
			return nil, err
		}
	}
	// To open a file for writing would change its time of modification, on which its label depends.
	var err error
	t.Source, err = open(path, disk.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	if err := t.check(); err != nil {
		t.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func create(path string) error {
	if err := cmp.Or(checkName(path), checkFolder(path)); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// checkFolder keeps a mistake in a device's name from filling the memory behind /dev.
func checkFolder(path string) error {
	path = filepath.Clean(path)
	if strings.HasPrefix(path, "/dev/") && !strings.HasPrefix(path, "/dev/shm/") {
		return fmt.Errorf("%s: there is no such device", path)
	}
	return nil
}

func (t *Target) check() error {
	locked := t.IsFile() && t.isLocked()
	// The format comes first, so that nobody stops a storage daemon only to be refused its store.
	if err := t.checkRaw(""); err != nil {
		return err
	}
	if locked {
		return errLocked
	}
	return nil
}

// isLocked looks for both kinds of lock: that of a storage daemon or another copy, and those that
// QEMU takes on single bytes. If there is none, it keeps other copies away.
func (t *Target) isLocked() bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err := unix.FcntlFlock(t.file.Fd(), unix.F_OFD_GETLK, &lock)
	if err == nil && lock.Type != unix.F_UNLCK {
		return true
	}
	err = unix.Flock(int(t.file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	return errors.Is(err, unix.EWOULDBLOCK)
}

// IsFile tells a file, which takes the size of the copy, from a device.
func (t *Target) IsFile() bool { return !t.disk.IsDevice() }

// Size is that of a device, or that which a file has after Begin.
func (t *Target) Size() int64 {
	if t.IsFile() {
		return t.wanted
	}
	return t.size
}

// PresentSize is the size before Begin.
func (t *Target) PresentSize() int64 { return t.size }

// BaseInDoubt reports whether a file has a label that does not show it to be ready for the changes.
func (t *Target) BaseInDoubt() bool {
	l, found := t.readLabel()
	switch {
	case !found:
		return false
	case l.Unfinished:
		return true // The copy's own writes hide whether the file was modified afterwards.
	case !t.unchangedSince(l):
		return true
	}
	return l.Snapshot != t.content.Since && l.Snapshot != t.content.Snapshot
}

// Begin opens the target for writing. It labels a file as unfinished, and gives it its size.
func (t *Target) Begin() error {
	if err := t.reopenForWriting(); err != nil {
		return err
	}
	if !t.IsFile() {
		return nil
	}
	if err := t.writeLabel(label{Content: t.content, Unfinished: true}); err != nil {
		return err
	}
	if t.size <= t.wanted {
		return t.disk.Grow(t.wanted)
	}
	if err := t.file.Truncate(t.wanted); err != nil {
		return err
	}
	return t.disk.AcceptTruncation()
}

func (t *Target) reopenForWriting() error {
	checked, err := t.file.Stat()
	if err != nil {
		return err
	}
	t.Source.Close() // Its own lock would keep the writer out.
	present, err := os.Stat(t.path)
	if err != nil {
		return err
	}
	if !os.SameFile(checked, present) {
		return fmt.Errorf("%s has been replaced meanwhile; nothing was written", t.path)
	}
	// With Create, disk makes the name of a new file durable.
	writable, err := open(t.path, disk.Options{Create: t.created})
	if err != nil {
		return err
	}
	t.Source = writable
	return nil
}

// WriteAt writes all of p or fails.
func (t *Target) WriteAt(p []byte, off int64) (int, error) {
	if err := t.disk.WriteAt(p, off); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Zero makes a range read as zeros, and gives its space back if it can.
func (t *Target) Zero(off, n int64) error { return t.disk.Zero(off, n, true) }

// Flush makes all changes durable.
func (t *Target) Flush() error { return t.disk.Sync() }

// Finish labels a file as whole. Call it after the last Flush.
func (t *Target) Finish() error {
	t.finished = true
	if !t.IsFile() {
		return nil
	}
	info, err := t.file.Stat()
	if err != nil {
		return err
	}
	return t.writeLabel(label{Content: t.content, Modified: info.ModTime().UnixNano()})
}

// Close removes a file that was created for a copy which has not finished.
func (t *Target) Close() {
	if t.created && !t.finished {
		_ = os.Remove(t.path) // If it stays, its label says what it is.
	}
	t.Source.Close()
}
