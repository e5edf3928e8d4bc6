package stord

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/rmr-nbd/rmr/internal/cli"
)

const storeSuffix = ".rmr"

// folder is the absolute path of a daemon's --dir.
type folder string

func newFolder(dir string) (folder, error) {
	if dir == "" {
		return "", errors.New("the folder's name is empty; give --dir")
	}
	abs, err := filepath.Abs(dir)
	return folder(abs), err
}

func (f folder) String() string { return string(f) }

// path returns the absolute path of a place.
func (f folder) path(place string) string {
	if filepath.IsAbs(place) {
		return place
	}
	return filepath.Join(string(f), place)
}

// place is how the list spells an absolute path: by its name alone inside the
// folder, so that a folder that is moved or copied keeps to its own files.
func (f folder) place(path string) string {
	if parent, err := identify(filepath.Dir(path)); err == nil && f.is(parent) {
		return filepath.Base(path)
	}
	return path
}

func (f folder) is(id fileID) bool {
	own, err := identify(string(f))
	return err == nil && own == id
}

// isOwnFile reports whether a place is one where the daemon makes stores by itself.
func isOwnFile(place string) bool {
	return !filepath.IsAbs(place) && strings.HasSuffix(place, storeSuffix)
}

func (f folder) ownFiles() ([]string, error) {
	entries, err := os.ReadDir(string(f))
	var places []string
	for _, e := range entries {
		if isOwnFile(e.Name()) {
			places = append(places, e.Name())
		}
	}
	return places, err
}

// make creates the folder durably: a store is no safer than the path to it.
func (f folder) make() error {
	if _, err := os.Stat(string(f)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := folder(filepath.Dir(string(f)))
	if err := parent.make(); err != nil {
		return err
	}
	if err := os.Mkdir(string(f), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return parent.sync()
}

func (f folder) sync() error {
	dir, err := os.Open(string(f))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (f folder) owner() (account, error) {
	var st syscall.Stat_t
	if err := syscall.Stat(string(f), &st); err != nil {
		return account{}, fmt.Errorf("%s: %w", f, err)
	}
	return account{UID: int(st.Uid), GID: int(st.Gid)}, nil
}

// open opens a file in the folder, and gives what root creates to the folder's
// owner. It follows no link, which that owner could have planted.
func (f folder) open(name string, flags int) (*os.File, error) {
	file, err := os.OpenFile(f.path(name), flags|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if flags&os.O_CREATE == 0 || os.Geteuid() != 0 {
		return file, nil
	}
	owner, err := f.owner()
	if err == nil && owner.UID != 0 {
		err = file.Chown(owner.UID, owner.GID)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// replace writes a file so that a crash leaves the old content or the new.
func (f folder) replace(name string, content []byte) error {
	next := name + ".new"
	_ = os.Remove(f.path(next))
	file, err := f.open(next, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	err = errors.Join(err, file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(f.path(next), f.path(name))
	}
	if err != nil {
		_ = os.Remove(f.path(next))
		return err
	}
	return f.sync()
}

// command spells a command for this folder's daemon, so that it can be pasted. It names even the
// default folder, since the config file may name another.
func (f folder) command(words ...string) string {
	line := "rmr-stord"
	for _, word := range append(words, "--dir", string(f)) {
		line += " " + cli.ShellQuote(word)
	}
	return "`" + line + "`"
}

// explain adds the cure to an error about the folder.
func (f folder) explain(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run this as root or as the owner of %s, or choose another folder with --dir", err, f)
	}
	return err
}
