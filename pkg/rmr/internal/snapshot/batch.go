package snapshot

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"sync"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// batchBytes bounds the grains that share one commit.
const batchBytes = 8 << 20

var (
	batchBuffers = sync.Pool{New: func() any { return new([]byte) }}
	zeroGrain    [wire.MaxGrain]byte
)

// batch takes some grains to new cells: it reads them, writes them durably, and only then
// commits the records that name the cells.
type batch struct {
	*state
	items  []item
	buffer *[]byte // has a grain for each item that has been read
}

type item struct {
	grain  int64
	tag    snapindex.ID
	source int64 // the grain itself, or the cell from which it moves
	// content is Zeros, Lost, or else the buffer's.
	content snapindex.Place
	skipped bool // it gets no record
	purpose
}

// purpose is why a grain is copied.
type purpose struct {
	spareZeros bool // it is to be zeroed, so it needs no record if it holds zeros
	ahead      bool // no change waits for it yet
}

// and returns the purpose that serves both.
func (p purpose) and(other purpose) purpose {
	return purpose{spareZeros: p.spareZeros && other.spareZeros, ahead: p.ahead && other.ahead}
}

// hasData is the content of an item that needs a cell, and has none yet.
const hasData snapindex.Place = math.MaxInt64

func (s *state) newBatch() *batch {
	buffer := batchBuffers.Get().(*[]byte)
	*buffer = (*buffer)[:0]
	return &batch{state: s, buffer: buffer}
}

func (b *batch) free() { batchBuffers.Put(b.buffer) }

// room is the number of items that it can still take.
func (b *batch) room() int64 { return batchBytes/b.layout.Grain - int64(len(b.items)) }

func (b *batch) unread() int { return len(b.items) - len(*b.buffer)/int(b.layout.Grain) }

// dataOf returns the buffer of the items [from, to).
func (b *batch) dataOf(from, to int) []byte {
	return (*b.buffer)[int64(from)*b.layout.Grain : int64(to)*b.layout.Grain]
}

// read reads the items that have been added since the last call.
func (b *batch) read() error {
	first := len(b.items) - b.unread()
	length := len(b.items) * int(b.layout.Grain)
	*b.buffer = slices.Grow(*b.buffer, length-len(*b.buffer))[:length]
	var reads []*datapath.Request
	for from, to := first, first; from < len(b.items); from = to {
		for to < len(b.items) && b.items[to].source-b.items[from].source == int64(to-from) {
			to++
		}
		reads = append(reads, readRequest(b.dataOf(from, to), b.items[from].source*b.layout.Grain))
	}
	err := b.do(reads...)
	if errors.Is(err, syscall.EIO) {
		return b.readSingly(first)
	}
	for i := first; i < len(b.items); i++ {
		b.classify(i)
	}
	return err
}

// readSingly finds out which items are lost.
func (b *batch) readSingly(first int) error {
	for i := first; i < len(b.items); i++ {
		err := b.do(readRequest(b.dataOf(i, i+1), b.items[i].source*b.layout.Grain))
		switch {
		case err == nil:
			b.classify(i)
		case errors.Is(err, syscall.EIO):
			b.items[i].content = snapindex.Lost
		default:
			return err
		}
	}
	return nil
}

func (b *batch) classify(i int) {
	it := &b.items[i]
	it.content = hasData
	if bytes.Equal(b.dataOf(i, i+1), zeroGrain[:b.layout.Grain]) {
		it.content = snapindex.Zeros
	}
}

func (it *item) needsRecord() bool {
	return !it.skipped && (it.content != snapindex.Zeros || !it.spareZeros)
}

// store gives the items their cells, and has j commit a record of each copy.
func (b *batch) store(j *journal, record func(*snapindex.Records, snapindex.Copy)) error {
	copies, writes := b.place()
	if len(copies) == 0 {
		return nil
	}
	var records snapindex.Records
	for _, c := range copies {
		record(&records, c)
	}
	err := b.do(writes...)
	if err == nil {
		err = j.commit(records)
	}
	if err != nil {
		for _, c := range copies {
			b.cells.free.Add(c.Cells()) // but not to be trimmed: the record may count until it is erased
		}
	}
	return err
}

// place closes up the buffer over the items that need no cell, so that neighbouring cells share a write.
func (b *batch) place() (copies []snapindex.Copy, writes []*datapath.Request) {
	stored := 0
	for i, it := range b.items {
		if it.needsRecord() && it.content == hasData {
			if stored != i {
				copy(b.dataOf(stored, stored+1), b.dataOf(i, i+1))
			}
			stored++
		}
	}
	var cells run
	placed := 0
	for _, it := range b.items {
		if !it.needsRecord() {
			continue
		}
		place := it.content
		if it.content == hasData {
			if cells.Len() == 0 {
				cells = b.cells.take(int64(stored - placed))
				write := writeRequest(b.dataOf(placed, placed+int(cells.Len())), b.bytesOf(cells).Offset)
				writes = append(writes, weakened(write, knockout.CopyIsDurable))
				placed += int(cells.Len())
			}
			place = snapindex.Place(cells.From)
			cells.From++
		}
		copies = appendCopy(copies, snapindex.Copy{Grains: run{From: it.grain, To: it.grain + 1}, Tag: it.tag, Place: place})
	}
	return copies, writes
}

func appendCopy(copies []snapindex.Copy, c snapindex.Copy) []snapindex.Copy {
	if len(copies) == 0 {
		return append(copies, c)
	}
	last := &copies[len(copies)-1]
	if last.Grains.To != c.Grains.From || last.Tag != c.Tag || last.Place.Plus(last.Grains.Len()) != c.Place {
		return append(copies, c)
	}
	last.Grains.To = c.Grains.To
	return copies
}
