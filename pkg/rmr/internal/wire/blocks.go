package wire

import "bytes"

// Verdict is what a member's checksum says of a block that it sends to a peer.
type Verdict uint8

// The verdicts.
const (
	// Unchecked: it has no checksum, or does not match one that may be out of date.
	Unchecked Verdict = iota
	Good
	// Bad: it has been seen not to match a checksum that is right.
	Bad
	// Missing: the disk cannot read it.
	Missing
)

// VerdictLen is the length of an encoded verdict with its checksum.
const VerdictLen = 5

// AppendVerdict encodes a verdict, and the checksum that the block should have.
func AppendVerdict(p []byte, v Verdict, sum uint32) []byte {
	return le.AppendUint32(append(p, byte(v)), sum)
}

// Blocks is the answer to OpBlocks and OpSalvage: the data, a verdict for each block of it,
// and for OpSalvage the table entries that a fetch would bring.
type Blocks struct {
	Data, verdicts, Entries []byte
}

// ParseBlocks cuts up the answer to a request for n bytes.
func ParseBlocks(p []byte, n int) (Blocks, error) {
	end := n + (n+HashBlock-1)/HashBlock*VerdictLen
	if len(p) < end {
		return Blocks{}, ErrMalformed
	}
	return Blocks{p[:n], bytes.Clone(p[n:end]), p[end:]}, nil
}

// Block returns block i, its verdict, and the checksum that it should have.
func (b Blocks) Block(i int) (data []byte, v Verdict, sum uint32) {
	return b.Data[i*HashBlock : min((i+1)*HashBlock, len(b.Data))], b.Verdict(i), le.Uint32(b.verdicts[i*VerdictLen+1:])
}

// Verdict returns the verdict on block i. It needs nothing of the message any more.
func (b Blocks) Verdict(i int) Verdict { return min(Verdict(b.verdicts[i*VerdictLen]), Missing) }

// MaxListedBad is the most bad blocks that a member lists.
const MaxListedBad = 16

// Sums is what a member says of its checksums. It is zero for a store of format 1.
type Sums struct {
	Table bool // the store has format 2
	// All says that every block has had its turn in an upgrade. Otherwise those below Upgraded have.
	All      bool
	Upgraded int64
	// Found and Mended count bad blocks since its process started.
	Found, Mended uint64
	// Bad lists the offsets of the first Listed blocks that it knows to be bad still.
	Listed int
	Bad    [MaxListedBad]int64
}

func (s *Sums) code(c *codec) {
	c.flag(&s.Table)
	c.flag(&s.All)
	c.size(&s.Upgraded)
	c.uint(&s.Found)
	c.uint(&s.Mended)
	number(c, &s.Listed, MaxListedBad)
	for i := range s.Listed {
		c.size(&s.Bad[i])
	}
}

// Upgrade gives a store format 2, with no block summed yet.
type Upgrade struct {
	Check bool // only see that there is room
}

func (m *Upgrade) code(c *codec) { c.flag(&m.Check) }
