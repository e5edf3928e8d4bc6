package stord

import (
	"os"
	"strings"
	"testing"
)

// twoDisks leaves pools a and b in two files, and the daemon stopped.
func twoDisks(t *testing.T) (r *rig, x, y string) {
	t.Parallel()
	r = newRig(t)
	x, y = r.elsewhere("x"), r.elsewhere("y")
	r.add("a", x)
	r.start()
	r.add("b", y)
	r.create("a")
	r.create("b")
	r.stop()
	return r, x, y
}

func TestSwappedDisksFindTheirPools(t *testing.T) {
	r, x, y := twoDisks(t)
	r.swap(x, y)
	unsaved := r.watch(r.path(listName))
	if got := r.store("a"); got.Path != y || got.State != "complete" {
		t.Fatalf("without a daemon: %+v", got)
	}
	unsaved()
	r.start()
	r.expect("a", y)
	r.expect("b", x)

	r.stop()
	r.must(os.Remove(x))
	r.must(os.Rename(y, x))
	r.start()
	r.expect("a", x)
	r.unavailable("b", y+" does not exist")
}

func TestAStrangeDiskIsNeverWritten(t *testing.T) {
	for why, strange := range map[string]func(r *rig, store []byte) []byte{
		"holds no store":    func(_ *rig, store []byte) []byte { return make([]byte, len(store)) },
		"ext4 file system":  func(_ *rig, store []byte) []byte { return asExt4(make([]byte, len(store))) },
		"other software's":  func(_ *rig, store []byte) []byte { return asExt4(store) }, // the second superblock survives
		"store is damaged":  func(_ *rig, store []byte) []byte { return store[:poolSize] },
		"a store of pool c": func(r *rig, _ []byte) []byte { return storeOfAnotherNode(r, "c") },
		"pool of that name": func(r *rig, _ []byte) []byte { return storeOfAnotherNode(r, "a") },
	} {
		t.Run(why, func(t *testing.T) {
			r, x, y := twoDisks(t)
			r.write(x, strange(r, r.read(x)))
			unchanged := r.watch(x)
			r.start()
			r.unavailable("a", why)
			r.expect("b", y)
			r.refused(r.tryCreate("a"), why)
			r.stop()
			unchanged()
			if _, err := os.Stat(r.path("a.rmr")); err == nil {
				t.Error("a file was made in the disk's stead")
			}
		})
	}
}

func storeOfAnotherNode(r *rig, pool string) []byte {
	other := newRig(r.T)
	other.start()
	other.create(pool)
	other.stop()
	return other.read(other.path(pool + storeSuffix))
}

func TestALateDiskIsPickedUp(t *testing.T) {
	r, x, _ := twoDisks(t)
	r.must(os.Rename(x, x+".away"))
	r.start()
	r.unavailable("a", "does not exist")
	r.must(os.Rename(x+".away", x))
	r.expect("a", x)
	r.must(r.daemon.Health())
}

func TestACopyNeverCounts(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.create("vol")
	r.stop()
	original, twin := r.path("vol.rmr"), r.path("backup.rmr")
	r.write(twin, r.read(original))
	unchanged := r.watch(twin)

	r.start()
	r.expect("vol", original)
	if got := r.list(); len(got.Listed) != 1 || len(got.Ignored) != 1 || got.Ignored[0].Path != twin {
		t.Fatalf("got %+v", got)
	}
	_, err := r.tryAdd("vol", twin, true)
	r.refused(err, "a node holds only one")
	r.stop()
	_, err = r.tryAdd("vol", twin, true)
	r.refused(err, "a node holds only one")

	r.must(os.Remove(original))
	r.start()
	r.unavailable("vol", "store add vol "+twin)
	unchanged()
	r.add("vol", twin)
	r.expect("vol", twin)
}

func TestACopiedFolderKeepsToItsOwnFiles(t *testing.T) {
	t.Parallel()
	r, twin := newRig(t), newRig(t)
	r.start()
	r.create("vol")
	r.must(os.CopyFS(twin.cfg.Dir, os.DirFS(r.cfg.Dir)))
	_, err := twin.admin.Status(twin.ctx)
	r.refused(err, "not running")
	twin.start()
	twin.expect("vol", twin.path("vol.rmr"))
}

func TestFilesAreFoundWithoutTheList(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.create("vol")
	r.stop()
	for text, want := range map[string]string{
		`{"version": 1, "stores": [{"pool": "a", "path": "../a.rmr"}]}`: "is damaged",
		`{"version": 1, "stor`: "is damaged",
		`{"version": 2}`:       "has version 2, and this program knows version 1",
	} {
		r.write(r.path(listName), []byte(text))
		_, err := Start(r.cfg)
		r.refused(err, want)
	}
	r.must(os.Rename(r.path(listName), r.path(listName+".new"))) // as a crash leaves it
	r.start()
	r.expect("vol", r.path("vol.rmr"))
	if !strings.Contains(string(r.read(r.path(listName))), `"path": "vol.rmr"`) {
		t.Error("the list was not saved")
	}
}

func TestRoomIsThatOfTheFolderUnlessAnotherDiskIsListed(t *testing.T) {
	r, x, _ := twoDisks(t)
	r.must(os.Remove(x))
	r.start()
	if room, err := r.daemon.catalog.Room("new"); err != nil || room.Free <= 0 || room.Sector != 512 {
		t.Errorf("got %+v, %v", room, err)
	}
	_, err := r.daemon.catalog.Room("a")
	r.refused(err, x+" does not exist")
}

func TestNoStoreIsMadeOnADeletedLabel(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.add("vol", r.elsewhere("x"))
	r.must(os.Remove(r.elsewhere("x")))
	r.refused(r.tryCreate("vol"), "deleted")
}
