package freeze

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestMountSource(t *testing.T) {
	const table = "3 1 0:30 / /a\\040-\\040b rw shared:1 - btrfs /dev/nbd0 rw\n" +
		"31 1 0:31 / /tmp rw - tmpfs none rw\n"
	for id, want := range map[uint64]string{3: "/dev/nbd0", 31: "none", 1: ""} {
		if got := mountSource(table, id); got != want {
			t.Errorf("mount %d: got %q, want %q", id, got, want)
		}
	}
}

// The volume dm-0 lies on two partitions of nbd0, and on all of sda.
func TestDisksUnderAVolume(t *testing.T) {
	sysfs := t.TempDir()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(os.MkdirAll(filepath.Join(sysfs, "dm-0/slaves"), 0o700))
	for _, lower := range []string{"nbd0/nbd0p1", "nbd0/nbd0p2", "sda"} {
		check(os.MkdirAll(filepath.Join(sysfs, lower), 0o700))
		check(os.Symlink("../../"+lower, filepath.Join(sysfs, "dm-0/slaves", filepath.Base(lower))))
	}
	check(os.WriteFile(filepath.Join(sysfs, "nbd0/nbd0p1/partition"), nil, 0o600))
	check(os.WriteFile(filepath.Join(sysfs, "nbd0/nbd0p2/partition"), nil, 0o600))

	got, err := disksUnder(filepath.Join(sysfs, "dm-0"))
	check(err)
	if want := []string{"nbd0", "sda"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
