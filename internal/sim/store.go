package sim

import (
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// dataOffset is where a pool's data starts on a disk.
const dataOffset = 1 << 20

// store is the disk that a host keeps for one pool.
type store struct {
	w        *world
	pool     *pool
	host     *host
	name     string
	medium   *simdisk.Medium
	canPunch bool

	fileState
	ailments
	// unrecorded is the number of writes to a superblock that must yet succeed before
	// a failed flush is sure to be on record.
	unrecorded int
	durables   []extent // durable writes under way
	unexamined unexamined

	wounds []*wound
	spared []int64 // blocks that may have lost their checksums, and so are never corrupted
	// taintedUntil says when each block was last made good; see intact.go.
	taintedUntil map[int64]time.Duration
	// weakCopy is the copy of its table's pages that faults strike. No store survives the loss of both.
	weakCopy     int
	tableWounded bool
	crashed      bool // a process has once ended without saving its checksums
}

// ailments are the faults that a disk has at present.
type ailments struct {
	stuckUntil, slowUntil time.Duration
	readsHang             bool
	failing               [simdisk.OpTry]int // how many of the next calls fail
	badSector             int64              // where reads fail until it is written, or 0
	dropping, misplacing  int                // how many of the next writes
	script                script
	// These affect only files. The refusals are shares of the writes.
	misplaced                  bool
	refusals, metadataRefusals float64
}

// extent is a range of bytes on a disk.
type extent struct{ off, n int64 }

func (e extent) overlaps(other extent) bool {
	return e.off < other.off+other.n && other.off < e.off+e.n
}

func newStore(p *pool, h *host) *store {
	w := p.w
	s := &store{w: w, pool: p, host: h, name: h.name, canPunch: w.chance(p.punching)}
	s.taintedUntil = map[int64]time.Duration{}
	s.weakCopy = w.rng.IntN(2)
	if len(w.pools) > 1 {
		s.name += "/" + p.name
	}
	s.medium = simdisk.New(simdisk.Options{CopyOnWrite: w.plan.copyOnWrite, Seed: w.rng.Uint64()})
	return s
}

func (s *store) mend() {
	s.ailments = ailments{}
	s.medium.SetLimit(0)
}

func (s *store) loseProcess() {
	s.durables = nil
	s.medium.Kill()
	if s.unrecorded > 0 && s.w.plan.victim == nil {
		// This is the one loss that nothing can show; see "Limits" in docs/replication.md.
		s.w.note("%s died before it could record a failed flush", s.name)
		s.w.count("deaths before a failed flush was recorded")
		s.pool.oracle.excuse()
	}
}

func (s *store) losePower(tear bool) {
	if tear && s.tableWounded && slices.ContainsFunc(s.durables, s.inTable) {
		s.w.count("tears left out: the table's other copy may be corrupt")
		tear = false
	}
	if tear {
		for _, e := range s.durables {
			s.w.count("torn writes")
			s.pool.oracle.tear(int((e.off-dataOffset)/sectorSize), int(e.n/sectorSize))
		}
	}
	s.medium.PowerCut(s.w.rng, tear)
	s.unrecorded = 0
	s.pool.causes.cachesLost = true
}

// inData reports whether a range starts in the pool's data, or in the space of its snapshots.
func (s *store) inData(e extent) bool {
	return e.off >= dataOffset && e.off < dataOffset+s.layout().size
}

func (s *store) inTable(e extent) bool { return e.off >= dataOffset+s.pool.leastSize() }

// info describes the store. It is zero unless the host is up and has one.
func (s *store) info() node.Info {
	if s.host.down() {
		return node.Info{}
	}
	return s.host.proc.info(s.pool)
}

func (p *process) info(of *pool) node.Info {
	var all []node.Info
	p.w.rt.Uninterrupted(func() { all = p.node.Status() })
	for _, info := range all {
		if info.Pool == of.name {
			return info
		}
	}
	return node.Info{}
}

// data returns the first size bytes of the pool, as the store holds them.
func (s *store) data(size int64) []byte {
	p := make([]byte, size)
	s.medium.Peek(p, dataOffset)
	return p
}
