package rawdisk

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
}

// copyTo writes a text to a file as a copy does, or leaves out the end of that.
func copyTo(t *testing.T, path, text string, content Content, finish bool) {
	t.Helper()
	target, err := OpenTarget(path, int64(len(text)), content)
	must(t, err)
	defer target.Close()
	must(t, target.Begin())
	_, err = target.WriteAt([]byte(text), 0)
	must(t, err)
	must(t, target.Flush())
	if finish {
		must(t, target.Finish())
	}
}

func TestTheLabelTellsWhatAFileHolds(t *testing.T) {
	path := filepath.Join(t.TempDir(), "image")
	expectDoubt := func(want bool, snapshot, since string) {
		t.Helper()
		target, err := OpenTarget(path, 4, Content{snapshot, since})
		must(t, err)
		defer target.Close()
		if target.BaseInDoubt() != want {
			t.Errorf("%s since %s: in doubt is %t", snapshot, since, !want)
		}
	}
	copyTo(t, path, "1111", Content{Snapshot: "one"}, true)
	expectDoubt(false, "two", "one")
	expectDoubt(true, "three", "two")

	copyTo(t, path, "2222", Content{"two", "one"}, false)
	must(t, os.WriteFile(path, []byte("22x2"), 0o600))
	expectDoubt(true, "two", "one")
	expectDoubt(true, "three", "two")
	expectDoubt(true, "three", "one")
	_, err := OpenSource(path)
	refused(t, err, "cut short")

	copyTo(t, path, "2222", Content{"two", "one"}, true)
	expectDoubt(false, "two", "one")
	expectDoubt(false, "three", "two")
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Hour)))
	expectDoubt(true, "three", "two")
}

func TestAnImageInAnotherFormatIsRefused(t *testing.T) {
	const header = "QFI\xfb and so on"
	path := filepath.Join(t.TempDir(), "image")
	must(t, os.WriteFile(path, []byte(header), 0o600))
	_, err := OpenSource(path)
	refused(t, err, "qemu-nbd --read-only --fork --format qcow2")
	_, err = OpenTarget(path, 100, Content{Snapshot: "one"})
	refused(t, err, "qemu-nbd --fork --format qcow2")

	// The backup of a pool that holds such an image is raw all the same.
	must(t, os.Remove(path))
	copyTo(t, path, header, Content{Snapshot: "one"}, true)
	source, err := OpenSource(path)
	must(t, err)
	source.Close()
}

func TestTwoCopiesDoNotShareAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "image")
	first, err := OpenTarget(path, 4, Content{Snapshot: "one"})
	must(t, err)
	defer first.Close()
	_, err = OpenTarget(path, 4, Content{Snapshot: "two"})
	refused(t, err, "in use")
	must(t, first.Begin())
	_, err = OpenTarget(path, 4, Content{Snapshot: "two"})
	refused(t, err, "in use")
}

func TestAMissingDeviceIsNotCreated(t *testing.T) {
	refused(t, checkFolder("/dev/sdzz"), "no such device")
	must(t, checkFolder("/dev/shm/image"))
}

func TestAFileIsNotReadAndWrittenAtOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "image")
	copyTo(t, path, "1111", Content{Snapshot: "one"}, true)
	first, err := OpenSource(path)
	must(t, err)
	second, err := OpenSource(path)
	must(t, err)
	second.Close()
	_, err = OpenTarget(path, 4, Content{"two", "one"})
	refused(t, err, "in use")
	first.Close()

	target, err := OpenTarget(path, 4, Content{"two", "one"})
	must(t, err)
	defer target.Close()
	_, err = OpenSource(path)
	refused(t, err, "in use")
}

func TestAStoreIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vol.rmr")
	must(t, os.WriteFile(path, []byte("RMRSTORE and so on"), 0o600))
	_, err := OpenSource(path)
	refused(t, err, "store of a pool's member")
	_, err = OpenTarget(path, 100, Content{Snapshot: "one"})
	refused(t, err, "store of a pool's member")
}
