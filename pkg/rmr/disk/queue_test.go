//go:build integration

package disk

import (
	"bytes"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

func alignedFill(b byte) []byte { return append(alignedBytes(4096, 4096)[:0], fill(b, 4096)...) }

func TestTheQueueTakesABatch(t *testing.T) {
	const blocks = 32
	d := mustOpen(t, loop(t, image(t, memoryDir(t), testSize)), Options{})
	var b sched.Batch
	results := make(chan error, blocks)
	for i := range int64(blocks) {
		if !d.StartWriteAt(alignedFill(byte(i+1)), i*4096, func(err error, _ *sched.Batch) { results <- err }, &b) {
			t.Fatalf("write %d was declined", i)
		}
	}
	b.Flush()
	for range blocks {
		must(t, <-results)
	}
	for i := range int64(blocks) {
		if got := alignedFill(0); !queued(d.StartReadAt, got, i*4096) || !bytes.Equal(got, fill(byte(i+1), 4096)) {
			t.Fatalf("block %d holds %d", i, got[0])
		}
	}
	if p := alignedFill(0); queued(d.StartWriteAt, p[:100], 0) || queued(d.StartWriteAt, p, testSize) {
		t.Error("it took a part of a sector, or a write beyond the end")
	}
}

// The device's file lies on a tmpfs that is soon full.
func TestTheQueueReportsAFailedWrite(t *testing.T) {
	d := mustOpen(t, loop(t, image(t, mount(t, "none", "tmpfs", "size=8k"), testSize)), Options{})
	for i, want := range []bool{true, true, false} {
		if ok := queued(d.StartWriteAt, alignedFill(1), int64(i)*4096); ok != want {
			t.Errorf("write %d: ok is %v", i, ok)
		}
	}
}

// Freezing the file system under a loop device blocks the device.
func TestAQueuedWriteBlocksNobodyAndKeepsTheLock(t *testing.T) {
	dir := mountNew(t, "ext4", 512)
	device := loop(t, image(t, dir, testSize))
	d := mustOpen(t, device, Options{})
	command(t, "fsfreeze", "--freeze", dir)
	results, started := make(chan error, 2*queueDepth), 0
	for i := range int64(2 * queueDepth) {
		if d.StartWriteAt(alignedFill(1), i*4096, func(err error, _ *sched.Batch) { results <- err }, nil) {
			started++
		}
	}
	must(t, d.Close())
	time.Sleep(50 * time.Millisecond)
	_, err := Open(device, Options{})
	command(t, "fsfreeze", "--unfreeze", dir)
	wantError(t, err, ErrInUse)
	for range started {
		must(t, <-results)
	}
	// The kernel lets go of a finished request's file a moment later.
	for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		d, err = Open(device, Options{})
	}
	must(t, err)
	wantContent(t, d, 0, fill(1, 4096))
	must(t, d.Close())
}
