//go:build integration

package e2e

import (
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// The new member sees holes, and asks for outlines, which release 1 refuses.
func TestSparseResyncFromRelease1(t *testing.T) {
	const size = 32 * mib
	old, _ := releases(t)
	h := parallel(t)
	peer := h.With(old).NewStord().Start()
	p := h.Create("vol", size, []*rig.Stord{peer}).Serve()
	im := newImage(p, size)
	for at := 3 * mib; at < size; at += 3 * mib {
		im.write(at, 4*kib)
	}
	fresh := h.NewStord().Start()
	h.Run("rmr-nbd", "member", "add", "vol", fresh.Addr())
	im.checkCopies(fresh)
}
