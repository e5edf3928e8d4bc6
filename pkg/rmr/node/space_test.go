package node

import (
	"bytes"
	"strings"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

type unchangedError struct{}

func (unchangedError) Error() string   { return syscall.ENOSPC.Error() }
func (unchangedError) Unwrap() error   { return syscall.ENOSPC }
func (unchangedError) Unchanged() bool { return true }

// copyingDisk is a copy-on-write disk. Its Reserve sees no further than its margin.
type copyingDisk struct {
	Disk
	noMargin, noData, noMetadata bool
}

func (d *copyingDisk) open(b *bench) Disk {
	d.Disk = b.medium.Open(nil)
	return d
}

func (d *copyingDisk) TryWriteAt([]byte, int64) bool { return false }

func (d *copyingDisk) Reserve(off, n int64) error {
	if d.noMargin {
		return syscall.ENOSPC
	}
	return d.Disk.Reserve(off, n)
}

func (d *copyingDisk) WriteAt(p []byte, off int64) error {
	if d.noData {
		return unchangedError{}
	}
	return d.Disk.WriteAt(p, off)
}

func (d *copyingDisk) WriteDurable(p []byte, off int64) error {
	if d.noData {
		return unchangedError{}
	}
	return d.Disk.WriteDurable(p, off)
}

func (d *copyingDisk) WriteMetadata(p []byte, off int64) error {
	if d.noMetadata {
		return unchangedError{}
	}
	return d.Disk.WriteDurable(p, off)
}

// settleNow returns the problem that the member then reports.
func (b *bench) settleNow(epoch, retire uint64) string {
	b.t.Helper()
	var health wire.Health
	b.want(wire.OK, b.control(wire.OpPoll, epoch, 1, &wire.Poll{Gateway: 1, Retire: retire, Settle: true}, &health))
	return health.Problem
}

func (b *bench) wantStored(off int64, want string) {
	b.t.Helper()
	got := make([]byte, len(want))
	b.medium.Peek(got, store.DataOffset+off)
	if !bytes.Equal(got, []byte(want)) {
		b.t.Fatalf("the store holds %q, want %q", got, want)
	}
}

func (b *bench) intentOnDisk() int64 {
	info, err := Inspect(b.medium.Open(nil))
	b.want(wire.OK, err)
	return info.Maps[1].Bytes
}

func TestAFullDiskRefusesOverwritesAndGoesOn(t *testing.T) {
	d := new(copyingDisk)
	withMemberOn(t, d.open, func(b *bench) {
		b.want(wire.OK, b.write(1, 1, 0, "kept"))
		d.noData = true
		b.want(wire.NoSpace, b.write(1, 2, 0, "lost"))
		d.noMargin = true
		b.want(wire.NoSpace, b.write(1, 3, 0, "lost"))
		b.wantStored(0, "kept")

		b.lead(2)
		b.rt.Sleep(10 * roomCheckEvery)
		if problem := b.settleNow(2, 0); !strings.Contains(problem, "no space") {
			t.Fatalf("while it is full, it reports %q", problem)
		}
		*d = copyingDisk{Disk: d.Disk}
		b.rt.Sleep(2 * roomCheckEvery)
		if problem := b.settleNow(2, 0); problem != "" {
			t.Fatalf("with room, it reports %q", problem)
		}
	})
}

func TestNoRoomForTheIntentRefusesTheWrite(t *testing.T) {
	d := new(copyingDisk)
	withMemberOn(t, d.open, func(b *bench) {
		d.noMetadata = true
		for count := range uint64(2) {
			b.want(wire.NoSpace, b.write(1, 1+count, 0, "lost"))
		}
		b.wantStored(0, "\x00\x00\x00\x00")
		d.noMetadata = false
		b.want(wire.OK, b.write(1, 3, 0, "kept"))
		if b.intentOnDisk() == 0 {
			t.Fatal("a write went ahead of its intent")
		}
	})
}

func TestSettlingWaitsForRoom(t *testing.T) {
	d := new(copyingDisk)
	withMemberOn(t, d.open, func(b *bench) {
		b.want(wire.OK, b.write(1, 1, 0, "data"))
		d.noMetadata = true
		b.settleNow(1, 1)
		b.rt.Sleep(3 * settleEvery)
		if b.settleNow(1, 1) != "" || b.intentOnDisk() == 0 {
			t.Fatal("settling has failed the member, or has needed no room")
		}
		d.noMetadata = false
		b.rt.Sleep(3 * settleEvery)
		if b.intentOnDisk() != 0 {
			t.Fatal("the intent stays")
		}
	})
}

// A member that went on would hold a view that a restart forgets.
func TestNoRoomForAViewFailsTheMember(t *testing.T) {
	d := new(copyingDisk)
	withMemberOn(t, d.open, func(b *bench) {
		d.noMetadata = true
		for range 2 {
			b.want(wire.WriteFailed, b.control(wire.OpInstall, 1, 2, testView(1, 2), nil))
		}
		d.noMetadata = false
		b.lead(2)
	})
}
