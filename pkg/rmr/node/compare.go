package node

// Members compare data by hashes of 4 KiB blocks. The hash is GMAC under a key
// that the asker draws afresh, so it is fast, and no choice of data can make two
// blocks collide. Nothing here needs the member's lock.

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	keyLen      = len(wire.ID{})
	pieceBlocks = wire.MaxPiece / wire.HashBlock
)

var zeros [wire.HashBlock]byte

type hasher struct{ gcm cipher.AEAD }

func newHasher(key []byte) (hasher, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return hasher{}, err
	}
	gcm, err := cipher.NewGCM(block)
	return hasher{gcm}, err
}

func isZero(p []byte) bool { return bytes.Equal(p, zeros[:len(p)]) }

// append adds the hash of each block of data. That of zeros is zeros.
func (h hasher) append(dst, data []byte) []byte {
	for len(data) > 0 {
		block := data[:min(len(data), wire.HashBlock)]
		data = data[len(block):]
		if isZero(block) {
			dst = append(dst, zeros[:wire.HashLen]...)
		} else {
			dst = h.gcm.Seal(dst, zeros[:h.gcm.NonceSize()], nil, block)
		}
	}
	return dst
}

func blocksIn(n int64) int { return int((n + wire.HashBlock - 1) / wire.HashBlock) }

// appendStored adds the hashes of at most one piece, which it reads into buf.
// A block that cannot be read gets a hash that matches no other.
func (h hasher) appendStored(dst []byte, read func([]byte, int64) error, buf []byte, off int64) []byte {
	if err := read(buf, off); err == nil {
		return h.append(dst, buf)
	}
	for at := 0; at < len(buf); at += wire.HashBlock {
		block := buf[at:min(at+wire.HashBlock, len(buf))]
		if err := read(block, off+int64(at)); err == nil {
			dst = h.append(dst, block)
		} else {
			dst = append(dst, wire.Unreadable[:]...)
		}
	}
	return dst
}

// description is what a member has in a piece that it must fetch.
type description struct {
	request []byte   // for the peer: the key, and the hashes
	sums    []uint32 // of the same bytes; nil in format 1
	// unreadable blocks have sums that mean nothing.
	unreadable blockMask
}

// describePiece takes the bytes as they are. Their checksums may be stale, and those that
// turn out to be the peer's need not move.
func describePiece(data *checkedData, key wire.ID, off, n int64) (d description, err error) {
	d.request = append(make([]byte, 0, keyLen+pieceBlocks*wire.HashLen), key[:]...)
	if data.table.Load() != nil {
		d.sums = make([]uint32, blocksIn(n))
	}
	if data.raw.holeAt(off, n) == n {
		d.request = append(d.request, zeros[:blocksIn(n)*wire.HashLen]...)
		return d, nil
	}
	hash, err := newHasher(key[:])
	if err != nil {
		return d, err
	}
	buf := link.NewBuffer()
	defer buf.Free()
	d.request = hash.appendStored(d.request, data.raw.read, buf[:n], off)
	for i := range d.sums {
		if bytes.Equal(d.request[keyLen+i*wire.HashLen:][:wire.HashLen], wire.Unreadable[:]) {
			d.unreadable |= 1 << i
		}
		d.sums[i] = store.SumOf(buf[i*wire.HashBlock : min(int64(i+1)*wire.HashBlock, n)])
	}
	return d, nil
}

var errNoKey = wire.Refuse(wire.Invalid, "the key or the hashes have the wrong length")

// hashRange answers a scrub. The range starts with a hole of the given length.
func hashRange(data *checkedData, h *wire.Header, r *rtrs.Incoming, hole int64) (int, error) {
	if len(r.Data) != keyLen {
		return 0, errNoKey
	}
	hash, err := newHasher(r.Data)
	if err != nil {
		return 0, err
	}
	sums := r.Buffer[wire.MaxPiece:wire.MaxPiece]
	for at := int64(0); at < h.Length; at += wire.MaxPiece {
		if n := min(h.Length-at, wire.MaxPiece); at+n <= hole {
			sums = append(sums, zeros[:blocksIn(n)*wire.HashLen]...)
		} else {
			sums = hash.appendStored(sums, data.readForScrub, r.Buffer[:n], h.Offset+at)
		}
	}
	return copy(r.Buffer, sums), nil
}

// differences answers a fetch. It leaves the blocks that the asker needs at the
// start of the buffer.
func differences(data *checkedData, h *wire.Header, r *rtrs.Incoming, reply *wire.Reply) (n int, err error) {
	var c comparer
	if !fetchesWhole(h) {
		c, err = newComparer(r.Data, blocksIn(h.Length), r.Buffer[wire.MaxPiece:])
		if err != nil {
			return 0, err
		}
	}
	if reply.Length >= h.Length {
		return 0, nil
	}
	piece := r.Buffer[:h.Length]
	if err := data.readForPeer(piece, h.Offset); err != nil {
		return 0, err
	}
	return c.pack(piece, reply), nil
}

// comparer knows what a peer has. The zero value takes every block to differ.
type comparer struct {
	hash         hasher
	theirs, ours []byte
}

// newComparer moves the hashes that follow the key in request to spare.
func newComparer(request []byte, blocks int, spare []byte) (c comparer, err error) {
	if len(request) != keyLen+blocks*wire.HashLen {
		return c, errNoKey
	}
	n := copy(spare, request[keyLen:])
	c.theirs = spare[:n]
	c.ours = spare[n:n]
	c.hash, err = newHasher(request[:keyLen])
	return c, err
}

// pack moves the blocks that the peer lacks to the start of data, and returns their length.
func (c comparer) pack(data []byte, reply *wire.Reply) (n int) {
	for i := range blocksIn(int64(len(data))) {
		block := data[i*wire.HashBlock : min((i+1)*wire.HashBlock, len(data))]
		switch {
		case c.has(i, block):
		case isZero(block):
			reply.Zero |= 1 << i
		default:
			reply.Data |= 1 << i
			n += copy(data[n:], block)
		}
	}
	return n
}

func (c comparer) has(i int, block []byte) bool {
	if c.theirs == nil {
		return false
	}
	sum := c.theirs[i*wire.HashLen:][:wire.HashLen]
	if isZero(sum) {
		return isZero(block)
	}
	return bytes.Equal(sum, c.hash.append(c.ours, block))
}
