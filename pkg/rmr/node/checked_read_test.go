package node

import (
	"bytes"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// A store of format 1 reads any range as it is, and may have its table when the data arrives.
func TestAnUpgradeMayOvertakeAnUnalignedRead(t *testing.T) {
	r := newCheckedRig(t)
	piece := make([]byte, wire.MaxPiece)
	if r.tryVerify(piece, 512) || r.verify(piece, 512) {
		t.Error("parts of blocks have passed")
	}
}

// A peer that has the view of a grown pool may fetch from a member that has yet to get it.
func TestWhatLiesBeyondThePoolReadsAsZeros(t *testing.T) {
	r := newCheckedRig(t)
	r.poolSize.Store(512)
	want := make([]byte, 1024)
	copy(want, blockOf("a")[:512])
	r.must(r.write(want[:512], 0, false))

	got := blockOf("x")[:len(want)]
	r.must(r.read(got, 0))
	if !bytes.Equal(got, want) {
		t.Errorf("a read ends in %q", got[len(got)-4:])
	}
}
