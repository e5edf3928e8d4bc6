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

// OpenSource refuses a device that is in use, and a file that is no whole raw image.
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
	if s.size == 0 {
		return errors.New("it is empty")
	}
	l, _ := s.readLabel()
	if l.Unfinished {
		return fmt.Errorf("a copy to it is under way or was cut short; run that again, or take the file as it is after `setfattr -x %s FILE`", labelName)
	}
	return s.checkRaw("--read-only ")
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

// Exists reports whether a path names anything, or may.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
