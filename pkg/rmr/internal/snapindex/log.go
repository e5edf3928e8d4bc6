package snapindex

// On disk the index is a log of blocks, each of which names the one before it. The first is
// the head, which has no records. A checkpoint follows, and then one commit after another.
// Nothing is ever written over a block that counts, so a torn write can only harm the tail.

import (
	"bytes"
	"hash/crc32"
	"iter"
)

// BlockSize is that of a block of the log.
const BlockSize = 4096

const (
	magic        = "RMRSNAP1"
	blockHeader  = 56
	blockPayload = BlockSize - blockHeader
	// LookAhead is how many blocks behind the end of a log are searched for a sign that it was longer.
	LookAhead = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type block struct {
	log, generation uint64
	id, previous    uint64 // drawn at random, so that no left-over of a torn write fits behind a later one
	position        int64
	durable         int64 // the log's length before this commit or, in the head, with the checkpoint
	records         []byte
}

func (b *block) appendTo(p []byte) []byte {
	p = append(p, make([]byte, BlockSize)...)
	out := p[len(p)-BlockSize:]
	copy(out, magic)
	le.PutUint32(out[12:], uint32(len(b.records)))
	le.PutUint64(out[16:], b.log)
	le.PutUint64(out[24:], b.generation)
	le.PutUint64(out[32:], b.id)
	le.PutUint64(out[40:], b.previous)
	le.PutUint32(out[48:], uint32(b.position))
	le.PutUint32(out[52:], uint32(b.durable))
	copy(out[blockHeader:], b.records)
	le.PutUint32(out[8:], crc32.Checksum(out[12:], castagnoli))
	return p
}

func parseBlock(p []byte) (b block, ok bool) {
	if len(p) != BlockSize || !bytes.HasPrefix(p, []byte(magic)) || le.Uint32(p[8:]) != crc32.Checksum(p[12:], castagnoli) {
		return block{}, false
	}
	length := le.Uint32(p[12:])
	if length > blockPayload {
		return block{}, false
	}
	return block{
		log: le.Uint64(p[16:]), generation: le.Uint64(p[24:]), id: le.Uint64(p[32:]), previous: le.Uint64(p[40:]),
		position: int64(le.Uint32(p[48:])), durable: int64(le.Uint32(p[52:])), records: p[blockHeader:][:length],
	}, true
}

// Log is where a log stands. Its methods return a changed copy, which counts once the blocks are durable.
type Log struct {
	// Generation is higher in the newer of two logs.
	Generation uint64
	// Length counts all blocks. Checkpoint counts those up to the first commit, and is 0 until the log has its head.
	Length, Checkpoint int64

	id, last uint64 // of the head, and of the last block
}

// NewLog begins a log. Its head comes last, so that a log with a head has all of its checkpoint.
func NewLog(generation uint64, random func() uint64) Log {
	id := random()
	return Log{Generation: generation, Length: 1, id: id, last: id}
}

// Append returns the blocks that add records to the log.
func (l Log) Append(records Records, random func() uint64) (next Log, blocks []byte) {
	b := block{log: l.id, generation: l.Generation}
	if l.Checkpoint > 0 {
		b.durable = l.Length
	}
	blocks = make([]byte, 0, len(records)*BlockSize)
	for _, payload := range records {
		b.records = payload
		b.id = random()
		b.previous = l.last
		b.position = l.Length
		blocks = b.appendTo(blocks)
		l.last = b.id
		l.Length++
	}
	return l, blocks
}

// Head ends the checkpoint, and returns the log's first block.
func (l Log) Head() (next Log, head []byte) {
	l.Checkpoint = l.Length
	b := block{log: l.id, generation: l.Generation, id: l.id, durable: l.Length}
	return l, b.appendTo(nil)
}

// ParseHead returns a log that has been read no further than its head.
func ParseHead(p []byte) (l Log, ok bool) {
	b, ok := parseBlock(p)
	if !ok || b.position != 0 || b.durable == 0 {
		return Log{}, false
	}
	return Log{Generation: b.generation, Length: 1, Checkpoint: b.durable, id: b.log, last: b.id}, true
}

// Replay reads the blocks that follow a head, and takes nil for one that cannot be read. It stops
// asking for more LookAhead blocks behind the log's end.
//
// A block that does not follow from the last is a torn tail, unless some block says that the log was
// durable beyond it. Then a part of the log is lost, and the snapshots would show newer data.
func (l Log) Replay(blocks iter.Seq[[]byte]) (Log, *State, error) {
	s := NewState()
	durable := l.Checkpoint
	beyond := 0
	for p := range blocks {
		if p == nil && beyond == 0 {
			return l, nil, damaged("block %d of its log cannot be read", l.Length)
		}
		b, ok := parseBlock(p)
		ours := ok && b.log == l.id
		if ours {
			durable = max(durable, b.durable)
		}
		follows := ours && beyond == 0 && b.position == l.Length && b.previous == l.last
		if !follows {
			beyond++
			if beyond > LookAhead {
				break
			}
			continue
		}
		if err := s.Apply(b.records); err != nil {
			return l, nil, err
		}
		l.last = b.id
		l.Length++
	}
	if l.Length < durable {
		return l, nil, damaged("its log has had %d blocks, and ends after %d", durable, l.Length)
	}
	return l, s, nil
}
