package node

import (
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
