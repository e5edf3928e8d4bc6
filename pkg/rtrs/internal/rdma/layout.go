package rdma

import (
	"encoding/binary"
	"fmt"
	"os"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	// headLen holds an encoded frame's prefix and header, and ends with the
	// credit: the bytes of the reply ring that the client has finished with.
	// It is a multiple of a cache line, so that the data behind it is aligned.
	headLen   = 128
	creditLen = 8
	creditAt  = headLen - creditLen
	_         = uint(creditAt - transport.PrefixLen - transport.MaxHeader)

	// A reply ring covers 300 µs at 100 Gbit/s. A bounce ring waits only for the NIC.
	replyRingSize    = 4 << 20
	clientBounceSize = 1 << 20
	serverBounceSize = 64 << 10

	// maxRegistered bounds the memory of all of an endpoint's connections.
	maxRegistered = 4 << 30

	// spareReceives are for heartbeats, credits and receives not yet posted again.
	spareReceives = 96
)

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// ringCost is the room that a head and size bytes of data take in a ring.
func ringCost(size int) int { return headLen + roundUp(size, headLen) }

// ring hands out room in the order in which it comes back. A piece never
// wraps: it runs on into slack of one largest piece behind the ring.
//
// The ring holds at least two largest pieces, and its consumer reports back
// before a quarter is owed, so a producer never waits for what is not coming.
type ring struct {
	size       int
	head, tail uint64 // bytes ever taken, and ever given back
}

func (r *ring) fits(cost int) bool { return r.head-r.tail+uint64(cost) <= uint64(r.size) }

func (r *ring) take(cost int) (offset int) {
	offset = int(r.head % uint64(r.size))
	r.head += uint64(cost)
	return offset
}

// due reports whether the bytes from since to until should be reported back.
func (r *ring) due(since, until uint64) bool { return until-since >= uint64(r.size/4) }

// layout sizes the two mappings of a prepared connection.
type layout struct {
	// Local memory: a cell for each receive, then the bounce ring.
	receives, bounce, local int
	// Exposed memory. On a client, step is the size of the reply ring. On a server
	// it goes from slot to slot: a page that ends with the head, then the buffer.
	// After the last slot comes one more page, for the probe.
	step, exposed int
}

func layOut(g transport.Geometry) layout {
	page := os.Getpagesize()
	piece := ringCost(g.MaxData)
	ringSize := func(most int) int { return max(2*piece, min(most, g.Slots*piece)) }
	l := layout{receives: g.Slots + spareReceives}
	if g.Server {
		l.bounce = ringSize(serverBounceSize)
		l.step = page + roundUp(max(g.MaxData, 1), page)
		l.exposed = g.Slots*l.step + page
	} else {
		l.bounce = ringSize(clientBounceSize)
		l.step = ringSize(replyRingSize)
		l.exposed = roundUp(l.step+piece, page)
	}
	l.local = roundUp(l.receives*headLen+l.bounce+piece, page)
	return l
}

func (l layout) total() int64 { return int64(l.local) + int64(l.exposed) }

// memoryKeys tell a peer where its first frame goes, and the layout's step.
type memoryKeys struct {
	first ibverbs.Remote
	step  int
}

const keysLen = 16

func (k memoryKeys) encode() []byte {
	p := binary.LittleEndian.AppendUint64(nil, k.first.Addr)
	p = binary.LittleEndian.AppendUint32(p, k.first.Key)
	return binary.LittleEndian.AppendUint32(p, uint32(k.step))
}

// parseKeys checks the peer's keys. Its NIC checks the address and the key.
func parseKeys(p []byte, g transport.Geometry) (memoryKeys, error) {
	if len(p) != keysLen {
		return memoryKeys{}, fmt.Errorf("%w: memory keys of %d bytes, not %d", transport.ErrProtocol, len(p), keysLen)
	}
	step := binary.LittleEndian.Uint32(p[12:])
	least := ringCost(g.MaxData)
	if g.Server {
		least *= 2
	}
	if step < uint32(least) || step > 1<<30 || step%headLen != 0 {
		return memoryKeys{}, fmt.Errorf("%w: landing buffers of %d bytes for payloads of %d", transport.ErrProtocol, step, g.MaxData)
	}
	return memoryKeys{ibverbs.Remote{Addr: binary.LittleEndian.Uint64(p), Key: binary.LittleEndian.Uint32(p[8:])}, int(step)}, nil
}

func (k memoryKeys) at(offset int) ibverbs.Remote {
	return ibverbs.Remote{Addr: k.first.Addr + uint64(offset), Key: k.first.Key}
}

// Registered returns the bytes that one end of a prepared connection pins.
func Registered(g transport.Geometry) int64 { return helloSize + layOut(g).total() }
