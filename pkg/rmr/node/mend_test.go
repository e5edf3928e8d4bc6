package node

import (
	"bytes"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
)

// If both copies of a page of the table lose a write, the sum is that of an old block. A
// syncing member may still have that one, here "o".
func TestAnOldSumDoesNotBringBackAnOldBlock(t *testing.T) {
	r := newCheckedRig(t)
	r.must(r.write(blockOf("o"), 0, false))
	r.medium.Poke(blockOf("s"), store.DataOffset)
	r.peers = "s:good ~o:good"

	got := make([]byte, store.SumBlock)
	err := r.read(got, 0)
	if err == nil && !bytes.Equal(got, blockOf("s")) {
		t.Errorf("a read returns %q", got[:4])
	}
	r.medium.Peek(got, store.DataOffset)
	if !bytes.Equal(got, blockOf("s")) {
		t.Errorf("the disk holds %q", got[:4])
	}
	_, err = r.salvage(got, 0)
	if err == nil {
		t.Error("a syncing member is given the block, although another has a good copy")
	}
}

func TestASyncingMemberMendsWhatNoCompleteOneCan(t *testing.T) {
	for _, peers := range []string{"~s:good", "b:bad ~s:unchecked", "silent ~s:good"} {
		r := newCheckedRig(t)
		r.must(r.write(blockOf("s"), 0, false))
		r.medium.Poke(blockOf("b"), store.DataOffset)
		r.peers = peers
		got := make([]byte, store.SumBlock)
		r.must(r.read(got, 0))
		if !bytes.Equal(got, blockOf("s")) {
			t.Errorf("with %q a read returns %q", peers, got[:4])
		}
	}
}

func TestAScrubComparesABlockWithoutASumIfThePeersAreSilent(t *testing.T) {
	for peers, listed := range map[string]bool{
		"silent": false, "old": false, "silent b:missing": false,
		"b:good": true, "silent b:good": true, "silent b:bad": true,
	} {
		r := newCheckedRig(t)
		r.must(r.write(blockOf("a"), 0, false))
		r.must(r.withLocked(sums.SpanOf(0, 1), func(b *blocks) error { return b.record([]store.SumEntry{{State: store.Unknown}}) }))
		r.peers = peers
		got := make([]byte, store.SumBlock)
		err := r.readForScrub(got, 0)
		if (err != nil) != listed || err == nil && !bytes.Equal(got, blockOf("a")) {
			t.Errorf("with %q a scrub gets %q, %v", peers, got[:4], err)
		}
		if r.read(got, 0) == nil || r.readUnmended(got, 0) == nil {
			t.Errorf("with %q the block is believed after a scrub", peers)
		}
	}
}

// fadingDisk fills the buffer of each read, and then fails it.
type fadingDisk struct{ Disk }

func (fadingDisk) ReadAt(p []byte, _ int64) error {
	for i := range p {
		p[i] = 0xee
	}
	return syscall.EIO
}

func TestAPeerGetsNoLeftoverBytesForAnUnreadableBlock(t *testing.T) {
	data := checkedData{raw: dataArea{fadingDisk{}}, poolSize: new(atomic.Int64)}
	answer := data.testify(make([]byte, store.SumBlock), 0, true)
	if !isZero(answer[:store.SumBlock]) {
		t.Errorf("the answer starts with %x", answer[:8])
	}
}
