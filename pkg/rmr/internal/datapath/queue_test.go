package datapath

import (
	"math/rand/v2"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

func TestTheIndexFindsWhatAScanWould(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	anyPiece := func() span {
		lengths := []int64{0, 1, 4096, wire.MaxPiece, wire.MaxPiece + 1, 3 * wire.MaxPiece}
		from := dice.Int64N(3*bins)*wire.MaxPiece + dice.Int64N(3)*(wire.MaxPiece/2) + dice.Int64N(2)
		return span{from, from + lengths[dice.IntN(len(lengths))]}
	}
	table := slots{depth: 40}
	conflicts := 0
	for round := range 20_000 {
		if table.full() {
			table.free(table.busy[dice.IntN(len(table.busy))])
		}
		table.take(new(Path), &Request{Op: Op(dice.IntN(2))}, anyPiece())
		piece, changes := anyPiece(), dice.IntN(2) == 0
		want := anyConflicts(table.busy, piece, changes)
		if got := table.conflict(piece, changes); got != want {
			t.Fatalf("round %d: %+v conflicts (%v), want %v", round, piece, got, want)
		}
		if want {
			conflicts++
		}
	}
	if conflicts < 1000 {
		t.Errorf("only %d pieces conflicted", conflicts)
	}
}

func TestWhichPiecesKeepTheirOrder(t *testing.T) {
	first, second, nextBlock := span{0, 512}, span{512, 1024}, span{4096, 4608}
	for name, c := range map[string]struct{ got, want bool }{
		"writes to one sector":          {mustKeepOrder(first, true, first, true), true},
		"writes to one block":           {mustKeepOrder(first, true, second, true), false},
		"reads of one sector":           {mustKeepOrder(first, false, first, false), false},
		"a read and a write in a block": {mustKeepOrder(first, false, second, true), true},
		"the same in two blocks":        {mustKeepOrder(second, true, nextBlock, false), false},
		"a flush and a write":           {mustKeepOrder(span{}, false, first, true), false},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %v", name, c.got)
		}
	}
}
