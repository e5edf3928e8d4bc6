package node

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
)

func TestMountOptions(t *testing.T) {
	for _, c := range []struct {
		flags        []string
		fsType, want string
	}{
		{nil, "ext4", "rw"},
		{nil, "xfs", "nouuid,rw"},
		{[]string{" noatime , discard,", ""}, "ext4", "noatime,discard,rw"},
		{[]string{"rw", "ro"}, "ext4", "rw,ro,ro"},
		{[]string{"ro,rw"}, "ext4", "ro,rw,rw"},
		{[]string{`context="system_u:object_r:container_file_t:s0:c1,bind"`}, "ext4", `context="system_u:object_r:container_file_t:s0:c1,bind",rw`},
	} {
		options, err := parseMountOptions(c.flags)
		check(t, err)
		if got := options.argument(c.fsType, options.readOnly()); got != c.want {
			t.Errorf("%q: got %q, want %q", c.flags, got, c.want)
		}
	}
	for flag, text := range map[string]string{
		"noatime, Bind":           "not allowed",
		"--target=/etc":           "not allowed",
		"X-mount.subdir=..":       "not allowed",
		"logdev=/dev/sda":         "not allowed",
		"ro\nbind":                "malformed",
		"noatime nodev":           "malformed",
		`a=\",bind,b="`:           "malformed",
		`context="secret`:         "not closed",
		strings.Repeat("a", 5000): "at most 4096",
	} {
		_, err := parseMountOptions([]string{flag})
		wantRefusal(t, err, codes.InvalidArgument, text)
		if err != nil && strings.Contains(err.Error(), "secret") {
			t.Errorf("the error gives a value away: %v", err)
		}
	}
}

func TestPaths(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	check(t, os.Symlink(dir, dir+"/link"))
	for path, want := range map[string]string{
		dir + "/link/a b/": dir + "/a b",
		dir + "//link":     dir + "/link",
		dir + "/no/such":   dir + "/no/such",
	} {
		got, err := parsePath("path", path)
		if got != want || err != nil {
			t.Errorf("%q: got %q and %v, want %q", path, got, err, want)
		}
	}
	for _, path := range []string{"", "/", "//.", "-o", "a/b", "/a/../etc", "/a\nb", "/a\x00", "/\xff", strings.Repeat("/a", 3000)} {
		_, err := parsePath("target path", path)
		wantRefusal(t, err, codes.InvalidArgument, "target path")
	}
	wantRefusal(t, makeMountPoint(dir+"/link", false), codes.InvalidArgument, "not a folder")
	wantRefusal(t, makeMountPoint(dir+"/link", true), codes.InvalidArgument, "not a file")
}

func TestOnlyEmptyMountPointsAreRemoved(t *testing.T) {
	dir := t.TempDir()
	check(t, makeMountPoint(dir+"/folder", false))
	check(t, makeMountPoint(dir+"/file", true))
	check(t, makeMountPoint(dir+"/full", false))
	check(t, os.WriteFile(dir+"/full/data", []byte("x"), 0o600))
	for name, stays := range map[string]bool{"folder": false, "file": false, "missing": false, "full": true, "full/data": true} {
		path := filepath.Join(dir, name)
		check(t, removeMountPoint(path))
		if _, err := os.Lstat(path); stays != (err == nil) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
