package rawdisk

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
)

// formats are those of the images that are most often taken for raw ones, by QEMU's names.
var formats = []struct {
	name   string
	offset int
	magic  string
}{
	{"qcow2", 0, "QFI\xfb"},
	{"vmdk", 0, "KDMV"},
	{"vhdx", 0, "vhdxfile"},
	{"vdi", 64, "\x7f\x10\xda\xbe"},
}

const (
	headerSize = 512
	storeMagic = "RMRSTORE"
)

var errStore = errors.New("it is the store of a pool's member, not a raw image; " +
	"give another file or device, and reach that pool's data with `rmr-nbd copy POOL@NAME IMAGE`")

// checkRaw refuses a store, and an image in another format. It takes a file that is as a copy has left it,
// since a pool may itself hold such an image.
func (s *Source) checkRaw(serveFlags string) error {
	if s.size == 0 {
		return nil
	}
	l, found := s.readLabel()
	if found && (l.Unfinished || s.unchangedSince(l)) {
		return nil
	}
	header := make([]byte, headerSize)
	if _, err := s.ReadAt(header[:min(s.size, headerSize)], 0); err != nil {
		return err
	}
	if bytes.HasPrefix(header, []byte(storeMagic)) {
		return errStore
	}
	for _, f := range formats {
		if bytes.HasPrefix(header[f.offset:], []byte(f.magic)) {
			return fmt.Errorf("it is a %s image, not a raw one; %s", f.name, cure(f.name, serveFlags))
		}
	}
	return nil
}

// checkName keeps a new raw file from a name that promises another format.
func checkName(path string) error {
	for _, f := range formats {
		if filepath.Ext(path) == "."+f.name {
			return fmt.Errorf("%s: the copy would be a raw image, not a %s one; make the file with `qemu-img create`, %s", path, f.name, cure(f.name, ""))
		}
	}
	return nil
}

func cure(format, serveFlags string) string {
	return fmt.Sprintf("serve it with `qemu-nbd %s--fork --format %s --socket /run/image.sock FILE`, and give 'nbd+unix:///?socket=/run/image.sock'",
		serveFlags, format)
}
