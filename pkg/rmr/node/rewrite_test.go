package node

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// watchWrites lists the blocks of the data that are written from now on. It calls before first.
func (r *checkedRig) watchWrites(before func(block int64) error) (written *[]int64) {
	written = new([]int64)
	r.raw.disk = r.medium.Open(func(op simdisk.Op, off, n int64) error {
		if op != simdisk.OpWriteDurable {
			return nil
		}
		blocks := sums.SpanOf(off-store.DataOffset, n)
		for block := blocks.From; block < blocks.To; block++ {
			*written = append(*written, block)
			if err := before(block); err != nil {
				return err
			}
		}
		return nil
	})
	return written
}

// demandPinned is watchWrites, and fails the test for a block that is not recorded as bad by then.
func (r *checkedRig) demandPinned() (written *[]int64) {
	return r.watchWrites(func(block int64) error {
		if r.storedState(block) != store.Bad {
			r.t.Errorf("a crash would excuse garbage in block %d", block)
		}
		return nil
	})
}

// storedState returns the state that a block's entry would have after a restart.
func (r *checkedRig) storedState(block int64) store.SumState {
	var entry [1]store.SumEntry
	r.must(r.openTable().Get(sums.Span{From: block, To: block + 1}, entry[:]))
	return entry[0].State
}

func TestARewriteRisksOnlyWhatItMust(t *testing.T) {
	data := slices.Concat(blockOf("a"), blockOf("b"), blockOf("c"), blockOf("d"), blockOf("e"))
	for _, tc := range []struct {
		name             string
		from, to         int64
		unreadable, want []int64
	}{
		{"the error has passed", 0, 5 * store.SumBlock, nil, nil},
		{"one block", 0, 5 * store.SumBlock, []int64{2}, []int64{2}},
		{"two blocks", 512, 5*store.SumBlock - 512, []int64{1, 3}, []int64{1, 2, 3}},
		{"a part of a block", 512, 1024, []int64{0}, []int64{0}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newCheckedRig(t)
			r.peers = "a:good"
			r.must(r.write(data, 0, true))
			for _, block := range tc.unreadable {
				r.medium.SetBad(store.DataOffset+block*store.SumBlock, 1)
			}
			written := r.demandPinned()
			r.must(r.rewrite(data[tc.from:tc.to], tc.from))
			if !slices.Equal(*written, tc.want) {
				t.Errorf("it writes blocks %v", *written)
			}
			for _, block := range tc.want {
				if r.storedState(block) != store.Summed {
					t.Errorf("block %d stays bad", block)
				}
			}
			if report := r.bad.report(); report.Mended != 0 || report.Listed != 0 {
				t.Errorf("it reports %+v", report)
			}
			got := make([]byte, len(data))
			r.must(r.readUnmended(got, 0))
			if !bytes.Equal(got, data) {
				t.Error("the data has changed")
			}
		})
	}
}

func TestARewritePinsTheLastBlockOfAnUnalignedPiece(t *testing.T) {
	const last = pieceBlocks
	r := newCheckedRig(t)
	data := bytes.Repeat(blockOf("a"), last+1)
	r.must(r.write(data[:store.SumBlock], 0, true))
	r.must(r.write(data[store.SumBlock:], store.SumBlock, true))
	r.peers = "a:good"
	r.medium.SetBad(store.DataOffset+store.SumBlock, 1)
	piece := slices.Clone(data[512:][:wire.MaxPiece])
	r.must(r.withLocked(sums.SpanOf(512, wire.MaxPiece), func(b *blocks) error {
		r.medium.SetBad(store.DataOffset+last*store.SumBlock, 1)
		r.demandPinned()
		return b.rewrite(piece, 512, slices.Clone(b.entries))
	}))
	if r.storedState(last) != store.Bad {
		t.Error("the last block was not pinned")
	}
}

func TestARewritePinsABlockWithoutASum(t *testing.T) {
	for _, state := range []store.SumState{store.Unknown, store.Unsummed} {
		r := newCheckedRig(t)
		r.must(r.write(blockOf("a"), 0, true))
		r.must(r.withLocked(sums.Span{To: 1}, func(b *blocks) error { return b.recordDurably([]store.SumEntry{{State: state}}) }))
		r.medium.SetBad(store.DataOffset, 1)
		written := r.demandPinned()
		r.must(r.rewrite(blockOf("a"), 0))
		r.must(r.readUnmended(make([]byte, store.SumBlock), 0))
		if len(*written) != 1 || r.storedState(0) != store.Summed {
			t.Errorf("from state %d, it writes blocks %v and leaves state %d", state, *written, r.storedState(0))
		}
	}
}

func TestARefusedRewriteLeavesNothingBad(t *testing.T) {
	r := newCheckedRig(t)
	data := slices.Concat(blockOf("a"), blockOf("b"), blockOf("c"))
	r.must(r.write(data, 0, true))
	r.medium.SetBad(store.DataOffset, 1)
	r.medium.SetBad(store.DataOffset+2*store.SumBlock, 1)
	r.watchWrites(func(int64) error { return unchangedError{} })
	if err := r.rewrite(data, 0); !errors.Is(err, errNoSpace) {
		t.Fatalf("it returns %v", err)
	}
	if report := r.bad.report(); r.storedState(1) != store.Summed || report.Listed != 0 || report.Mended != 0 {
		t.Errorf("the good block has state %d, and it reports %+v", r.storedState(1), report)
	}
}

// The disk has dropped the write that is being undone, and so shows the old bytes under the new sum.
func TestARewriteWritesABlockWhoseSumChanges(t *testing.T) {
	r := newCheckedRig(t)
	r.must(r.write(slices.Concat(blockOf("a"), blockOf("b")), 0, true))
	r.medium.Poke(blockOf("a"), store.DataOffset+store.SumBlock)
	written := r.watchWrites(func(int64) error { return nil })
	r.must(r.rewrite(slices.Concat(blockOf("a"), blockOf("a")), 0))
	if !slices.Equal(*written, []int64{1}) {
		t.Errorf("it writes blocks %v", *written)
	}
}

// An undo changes a block that is good. If it is cut short, either value may stay.
func TestARewriteOfOtherBytesCallsNothingBad(t *testing.T) {
	r := newCheckedRig(t)
	r.must(r.write(blockOf("a"), 0, true))
	r.watchWrites(func(int64) error { return syscall.EIO })
	if r.rewrite(blockOf("b"), 0) == nil {
		t.Error("the write has been left out")
	}
	if r.storedState(0) == store.Bad {
		t.Error("the block is bad")
	}
}

func TestARewriteSparesGoodBlocksWithoutChecksums(t *testing.T) {
	r := newCheckedRig(t)
	r.table.Store(nil)
	r.must(r.write(slices.Concat(blockOf("a"), blockOf("x"), blockOf("c")), 0, true))
	written := r.watchWrites(func(int64) error { return nil })
	data := slices.Concat(blockOf("a"), blockOf("b"), blockOf("c"))
	r.must(r.rewrite(data, 0))
	got := make([]byte, len(data))
	r.must(r.read(got, 0))
	if !slices.Equal(*written, []int64{1}) || !bytes.Equal(got, data) {
		t.Errorf("it writes blocks %v, and leaves %q in the second", *written, got[store.SumBlock])
	}
}
