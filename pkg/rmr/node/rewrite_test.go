package node

import (
	"bytes"
	"slices"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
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
			written := r.watchWrites(func(block int64) error {
				if r.storedState(block) != store.Bad {
					t.Errorf("a crash would excuse garbage in block %d", block)
				}
				return nil
			})
			r.must(r.rewrite(data[tc.from:tc.to], tc.from))
			if !slices.Equal(*written, tc.want) {
				t.Errorf("it writes blocks %v", *written)
			}
			for _, block := range tc.want {
				if r.storedState(block) != store.Summed {
					t.Errorf("block %d stays bad", block)
				}
			}
			got := make([]byte, len(data))
			r.must(r.readUnmended(got, 0))
			if !bytes.Equal(got, data) {
				t.Error("the data has changed")
			}
		})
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
