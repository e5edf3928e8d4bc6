package node

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// mortalFile is a real file whose process dies after a number of changes to its metadata or length.
type mortalFile struct {
	*disk.Disk
	path        string
	changesLeft int
}

func (f *mortalFile) change(do func() error) error {
	f.changesLeft--
	if f.died() {
		return syscall.EIO
	}
	return do()
}

func (f *mortalFile) died() bool { return f.changesLeft < 0 }

func (f *mortalFile) Grow(size int64) error {
	return f.change(func() error { return f.Disk.Grow(size) })
}

func (f *mortalFile) WriteMetadata(p []byte, off int64) error {
	return f.change(func() error { return f.Disk.WriteMetadata(p, off) })
}

func (f *mortalFile) open(b *bench) Disk {
	var err error
	f.Disk, err = disk.Open(f.path, disk.Options{Create: true})
	b.want(wire.OK, err)
	f.changesLeft = 1 << 30
	return f
}

// withMemberInFile runs test on a member whose store has data at both ends.
func withMemberInFile(t *testing.T, test func(b *bench, f *mortalFile)) {
	withFileOfFormat(t, store.Format2, test)
}

func withFileOfFormat(t *testing.T, format int, test func(b *bench, f *mortalFile)) {
	dir, err := os.MkdirTemp("/dev/shm", "rmr-node-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	f := &mortalFile{path: dir + "/vol.rmr"}
	withMemberOfFormat(t, format, f.open, func(b *bench) {
		b.want(wire.OK, b.write(1, 1, 0, "head"))
		b.want(wire.OK, b.write(1, 2, testSize-512, "tail"))
		test(b, f)
	})
}

func (b *bench) probe() (report wire.Report, err error) {
	err = b.control(wire.OpProbe, 0, 0, &wire.Probe{Name: "vol"}, &report)
	return report, err
}

// restart stops the member, in order unless its process has died.
func (b *bench) restart(f *mortalFile) error {
	_ = b.node.Detach("vol", true) // a dead one cannot stop in order
	err := b.node.Attach("vol", f.open(b))
	if err != nil {
		f.Close()
	}
	return err
}

// wantDistrusted checks what a gateway hears, and that a join leaves nothing unfetched.
func (b *bench) wantDistrusted(epoch uint64) {
	b.t.Helper()
	report, err := b.probe()
	b.want(wire.OK, err)
	if !report.State.Untrusted || report.Joined {
		b.t.Fatalf("the store has a vote: %+v", report)
	}
	b.want(wire.OK, b.control(wire.OpJoinBegin, epoch, 0, &wire.Join{Gateway: 1, Token: 1, Size: testSize}, nil))
	if info := b.node.Status()[0]; info.DirtyBytes != testSize || info.State == "complete" {
		b.t.Fatalf("it is %s, with %d dirty bytes", info.State, info.DirtyBytes)
	}
}

func TestATruncatedStoreHasNoVoteWhereverItsProcessDies(t *testing.T) {
	end := store.DiskSize(store.Header{Size: testSize, ChunkSize: testShape.ChunkSize})
	for _, length := range []int64{4096, store.DataOffset + testSize/2} {
		// A write to the last page of the maps can overtake the check that precedes it.
		for _, slipped := range []int64{store.DataOffset + testSize - 4096, end - 4096} {
			for changes, died := 0, true; died; changes++ {
				t.Run(fmt.Sprint(length, slipped, changes), func(t *testing.T) {
					died = false
					withMemberInFile(t, func(b *bench, f *mortalFile) {
						f.changesLeft = changes
						b.want(wire.OK, os.Truncate(f.path, length))
						b.want(wire.OK, f.WriteAt(make([]byte, 4096), slipped))
						b.rt.Sleep(watchEvery + time.Millisecond)
						if report, _ := b.probe(); !report.State.Untrusted {
							t.Fatal("the truncation is not noticed")
						}
						err := b.control(wire.OpGrant, 2, 0, &wire.Grant{Gateway: 1}, nil)
						died = f.died()
						if !died {
							b.want(wire.OK, err)
						}
						b.want(wire.OK, b.restart(f))
						b.wantDistrusted(3)
					})
				})
			}
		}
	}
}

func TestATruncationThatNobodyHasNoticed(t *testing.T) {
	for name, changes := range map[string]int{"killed": 0, "stopped": 1000} {
		t.Run(name, func(t *testing.T) {
			withMemberInFile(t, func(b *bench, f *mortalFile) {
				f.changesLeft = changes
				b.want(wire.OK, os.Truncate(f.path, store.DataOffset+4096))
				b.want(wire.OK, b.restart(f))
				b.wantDistrusted(2)
			})
		})
	}
}

func TestAStoreThatIsCutAtRest(t *testing.T) {
	withMemberInFile(t, func(b *bench, f *mortalFile) {
		size, err := f.Size()
		b.want(wire.OK, errors.Join(err, b.node.Detach("vol", true), os.Truncate(f.path, store.DataOffset+4096)))
		if err := b.restart(f); !errors.Is(err, store.ErrDamaged) {
			t.Fatalf("what may be half a copy is taken: %v", err)
		}
		b.want(wire.OK, errors.Join(os.Truncate(f.path, size), b.restart(f)))
		b.wantDistrusted(2)
	})
}

func TestAStoreThatIsOverwrittenInPlace(t *testing.T) {
	for name, content := range map[string]func(old []byte) []byte{
		"by an older copy":        func(old []byte) []byte { return old },
		"by its first part alone": func(old []byte) []byte { clear(old[store.DataOffset+4096:]); return old },
	} {
		t.Run(name, func(t *testing.T) {
			withMemberInFile(t, func(b *bench, f *mortalFile) {
				b.rt.Sleep(time.Minute)
				b.want(wire.OK, b.write(1, 3, 0, "well"))
				b.rt.Sleep(time.Minute)
				old, err := os.ReadFile(f.path)
				b.want(wire.OK, err)
				if name == "by an older copy" {
					b.lead(2)
				}
				b.want(wire.OK, os.WriteFile(f.path, content(old), 0o600))
				b.rt.Sleep((rereadEvery + 1) * watchEvery)
				b.wantDistrusted(3)
			})
		})
	}
}

func TestAMissingStoreRefusesEverythingAndIsKept(t *testing.T) {
	withMemberInFile(t, func(b *bench, f *mortalFile) {
		b.want(wire.OK, os.Rename(f.path, f.path+".away"))
		b.rt.Sleep(2 * watchEvery)
		b.want(wire.NoStore, b.write(1, 3, 0, "lost"))
		_, err := b.probe()
		for _, err := range []error{
			err,
			b.control(wire.OpPoll, 1, 1, &wire.Poll{Gateway: 1}, nil),
			b.control(wire.OpGrant, 2, 0, &wire.Grant{Gateway: 1}, nil),
			b.control(wire.OpJoinBegin, 2, 0, &wire.Join{Gateway: 1, Token: 1, Size: testSize}, nil),
		} {
			b.want(wire.NoStore, err)
			if !strings.Contains(err.Error(), "moved away") {
				t.Errorf("%q gives no cause", err)
			}
		}

		other := wire.Create{Shape: testShape}
		other.Shape.Pool = wire.ID{9}
		b.want(wire.Refused, b.node.create(wire.ID{8}, &other))

		b.want(wire.OK, os.Rename(f.path+".away", f.path))
		b.rt.Sleep(2 * watchEvery)
		if report, err := b.probe(); err != nil || report.State.Untrusted || report.Restarted || report.Health.Problem != "" {
			t.Fatalf("back in its place: %+v, %v", report, err)
		}
		b.lead(2)
		b.want(wire.OK, b.write(2, 1, 0, "back"))
	})
}

func TestAFileOfTheFirstReleaseGetsItsGuardBeforeItServes(t *testing.T) {
	expectGuardToReturn(t, store.Format1)
}

func TestAFileWithChecksumsGetsItsGuardBeforeItServes(t *testing.T) {
	expectGuardToReturn(t, store.Format2)
}

func expectGuardToReturn(t *testing.T, format int) {
	end := store.DiskSize(store.Header{Size: testSize, ChunkSize: testShape.ChunkSize, Checksums: format == store.Format2})
	withFileOfFormat(t, format, func(b *bench, f *mortalFile) {
		b.want(wire.OK, errors.Join(b.node.Detach("vol", true), os.Truncate(f.path, end), b.restart(f)))
		b.lead(2)
		if size, err := f.Size(); size <= end {
			t.Fatalf("the file ends with the store, at %d: %v", size, err)
		}
	})
}
