package disk

import (
	"testing"

	"golang.org/x/sys/unix"
)

// failOnce stands for a device that fails one flush, and loses its cache with it.
func failOnce(calls *int) func(int) error {
	return func(int) error {
		*calls++
		if *calls == 1 {
			return unix.EIO
		}
		return nil
	}
}

func TestADirectDurableWriteIsNotTriedAgain(t *testing.T) {
	d := newFile(t, directDir(t), Direct, testSize)
	calls := 0
	wantError(t, d.durable.durably(failOnce(&calls)), unix.EIO)
	if calls != 1 {
		t.Fatalf("it was tried %d times", calls)
	}
}

func TestSyncReportsWhatADurableWriteGotPast(t *testing.T) {
	d := newFile(t, t.TempDir(), Buffered, testSize)
	must(t, d.durable.durably(failOnce(new(0))))
	wantError(t, d.Sync(), unix.EIO)
	must(t, d.Sync())
}
