package node

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// parsePath returns a path of a request as the table of mounts has it, with the links in its folder
// resolved. It does not touch the last element, which may be the mount of a device that has failed.
func parsePath(field, path string) (string, error) {
	if err := csi.Required(field, path); err != nil {
		return "", err
	}
	switch {
	case len(path) >= unix.PathMax:
		return "", csi.Invalidf("the %s has %d bytes, and may have at most %d", field, len(path), unix.PathMax-1)
	case !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl):
		return "", csi.Invalidf("the %s %.200q has a character that is not printable", field, path)
	case !filepath.IsAbs(path) || slices.Contains(strings.Split(path, "/"), "..") || filepath.Clean(path) == "/":
		return "", csi.Invalidf("the %s %.200q must be a full path below /, without ..", field, path)
	}
	path = filepath.Clean(path)
	folder, err := filepath.EvalSymlinks(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	if err != nil {
		return "", csi.Invalidf("the %s: %v", field, err)
	}
	return filepath.Join(folder, filepath.Base(path)), nil
}

// makeMountPoint makes a folder, or a file for a device, unless there is one. It refuses a link, which a mount would follow.
func makeMountPoint(path string, forDevice bool) error {
	var err error
	wanted := "folder"
	if forDevice {
		wanted = "file"
		err = unix.Mknod(path, unix.S_IFREG|0o600, 0)
	} else {
		err = unix.Mkdir(path, 0o750)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return csi.Invalidf("cannot make the %s %s: %v", wanted, path, err)
	}
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	suits := forDevice && info.Mode().IsRegular() || !forDevice && info.IsDir()
	if !suits {
		return csi.Invalidf("%s exists, and is not a %s; remove it, or give another path", path, wanted)
	}
	return nil
}

// removeMountPoint removes only what makeMountPoint can have made: an empty folder or an empty file.
func removeMountPoint(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return ignoring(fs.ErrNotExist, err)
	}
	isEmptyFile := info.Mode().IsRegular() && info.Size() == 0
	if !info.IsDir() && !isEmptyFile {
		return nil
	}
	return ignoring(unix.ENOTEMPTY, os.Remove(path))
}
