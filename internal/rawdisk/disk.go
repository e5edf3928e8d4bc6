// Package rawdisk makes a raw file or a block device the source or the target of a copy.
// It knows nothing of pools or NBD, and takes a snapshot's identity as plain text.
package rawdisk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
)

// Source is a file or device that is read. Its methods are safe for concurrent use.
type Source struct {
	path string
	disk *disk.Disk
	file *os.File // for what disk does not offer: labels, locks and truncation
	size int64
}

// OpenSource refuses what is in use, and what is no whole raw image. No copy can write to it until Close.
func OpenSource(path string) (*Source, error) {
	s, err := open(path, disk.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	if err := s.checkSource(); err != nil {
		s.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func open(path string, o disk.Options) (*Source, error) {
	d, err := disk.Open(path, o)
	if err != nil {
		return nil, err
	}
	flags := os.O_RDWR
	if o.ReadOnly {
		flags = os.O_RDONLY
	}
	if o.ReadOnly && d.IsDevice() {
		flags |= unix.O_EXCL // disk does this only for a device that it writes.
	}
	s := &Source{path: path, disk: d}
	s.file, err = os.OpenFile(path, flags, 0)
	if errors.Is(err, unix.EBUSY) {
		err = fmt.Errorf("%s is %w: it is mounted, part of another device, or held by a program; see lsblk and fuser", path, disk.ErrInUse)
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	s.size, err = d.Size()
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Source) checkSource() error {
	locked := s.lockShared() // The checks below hold only for as long as no writer can come.
	if s.size == 0 {
		return errors.New("it is empty")
	}
	l, _ := s.readLabel()
	if l.Unfinished {
		return fmt.Errorf("a copy to it is under way or was cut short; run that again, or take the file as it is after `setfattr -x %s FILE`", labelName)
	}
	if err := s.checkRaw("--read-only "); err != nil {
		return err
	}
	if !locked {
		return errLocked
	}
	return nil
}

var errLocked = fmt.Errorf("it is %w: a program has locked it; wait for that program or stop it; fuser names it", disk.ErrInUse)

// lockShared keeps writers away from a file, and reports false if one has it. A device is open exclusively already.
// Where the file system has no locks, no copy can write either.
func (s *Source) lockShared() bool {
	if s.disk.IsDevice() {
		return true
	}
	err := unix.Flock(int(s.file.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	return !errors.Is(err, unix.EWOULDBLOCK)
}

// Size is the size in bytes.
func (s *Source) Size() int64 { return s.size }

// ReadAt reads all of p or fails.
func (s *Source) ReadAt(p []byte, off int64) (int, error) {
	if err := s.disk.ReadAt(p, off); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Extent is as [disk.Disk.Extent].
func (s *Source) Extent(off, limit int64) (n int64, hole bool, err error) {
	return s.disk.Extent(off, limit)
}

// Close does not flush.
func (s *Source) Close() {
	s.file.Close()
	s.disk.Close()
}

// exists reports whether a path names anything, or may.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
