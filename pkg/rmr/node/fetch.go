package node

import (
	"errors"
	"math/bits"
	"slices"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// A peer gets the short time while another is left to try, so that its stuck disk
// does not get this member dropped too.
const (
	fetchTimeout      = 10 * time.Second
	shortFetchTimeout = time.Second
)

// fetch brings a pending, unclaimed chunk up to date, and with it those before
// limit that lie in the same hole.
func (m *member) fetch(s *resync, chunk, limit int64) (err error) {
	claim := span{chunk, chunk + 1}
	if s.hole.touches(claim) {
		limit = min(limit, s.hole.to, chunk+maxHoleRun, s.pending.NextClear(chunk))
		for _, other := range s.claims {
			if other.from > chunk {
				limit = min(limit, other.from)
			}
		}
		claim.to = limit
	}
	s.claims = append(s.claims, claim)
	defer func() {
		s.claims = slices.DeleteFunc(s.claims, func(c span) bool { return c == claim })
		m.Broadcast()
	}()

	err = errIncomplete
	s.turn++
	for i, first, tried := 0, s.turn, wire.One(m.self); i < wire.MaxMembers && m.resync == s; i++ {
		f, left := fetcher{m, s, (first+i)%wire.MaxMembers + 1, fetchTimeout}, m.state.View.Complete&^tried
		if tried |= wire.One(f.peer); !left.Has(f.peer) {
			continue
		}
		if m.state.View.Complete&^tried != 0 {
			f.timeout = shortFetchTimeout
		}
		var done span
		if done, err = f.run(claim); err == nil && m.resync == s {
			s.finish(done)
			return nil
		}
		if wire.CodeOf(err) == wire.NoSpace {
			s.problem = err.Error()
			return err
		}
		if wire.CodeOf(err) == wire.ReadFailed {
			err = wire.Refuse(wire.ReadFailed, "member %d %v; overwrite that range of the pool", f.peer, err)
		} else {
			err = wire.Refuse(wire.Refused, "cannot fetch from member %d (%s): %v", f.peer, m.state.View.Members[f.peer].Addr, err)
		}
	}
	if m.resync != s {
		return m.whyUnjoined()
	}
	s.problem = err.Error()
	return err
}

func (s *resync) finish(done span) {
	s.pending.Clear(done.from, done.to)
	s.problem = ""
	if last := len(s.fetched) - 1; last >= 0 && s.fetched[last].to == done.from {
		s.fetched[last].to = done.to
	} else {
		s.fetched = append(s.fetched, done)
	}
}

// fetcher gets claimed chunks from one peer.
type fetcher struct {
	*member
	s       *resync
	peer    int
	timeout time.Duration
}

// run fetches at least the first chunk of claim, and returns what it has.
func (f fetcher) run(claim span) (span, error) {
	buf := link.NewBuffer()
	defer buf.Free()
	size := f.state.View.Size
	off, end := claim.from<<f.shift, min(claim.to<<f.shift, size)
	if claim.to > claim.from+1 {
		call := link.Call{Header: wire.Header{Op: wire.OpHole, Offset: off, Length: end - off}, Into: buf[:]}
		if err := f.ask(&call); err != nil {
			return span{}, err
		}
		if call.Reply.Length < end-off {
			claim.to, f.s.hole = (off+call.Reply.Length)>>f.shift, span{}
			end = claim.to << f.shift
		}
		if end > off {
			return claim, f.put(buf[:call.N], func() error { return f.punch(off, end-off) })
		}
		claim.to = claim.from + 1
		end = min(claim.to<<f.shift, size)
	}
	for ; off < end; off += wire.MaxPiece {
		if err := f.piece(buf, off, min(end-off, wire.MaxPiece)); err != nil {
			return span{}, err
		}
	}
	return claim, nil
}

// piece writes the peer's blocks that differ from those here or, in a streak, all of them.
func (f fetcher) piece(buf *link.Buffer, off, n int64) (err error) {
	call := link.Call{Header: wire.Header{Op: wire.OpFetch, Offset: off, Length: n}, Into: buf[:]}
	if f.s.streak.skip() {
		call.Flags = wire.FlagWhole
	} else if call.Data, err = f.describe(buf[:n], off); err != nil {
		return err
	}
	if err := f.ask(&call); err != nil {
		return err
	}
	reply, moved := call.Reply, int64(0)
	for r := range runs(reply.Data, n) {
		moved += r.to - r.from
	}
	if int64(call.N) < moved || uint64(reply.Data|reply.Zero)>>blocksIn(n) != 0 {
		return wire.ErrMalformed
	}
	if reply.Length >= n {
		f.s.hole = span{off >> f.shift, (off + reply.Length) >> f.shift}
	}
	f.fetched += moved
	f.s.streak.note(moved == n)
	return f.put(buf[moved:call.N], func() error {
		if reply.Length >= n {
			return f.punch(off, n)
		}
		return f.patch(off, n, reply, buf[:moved])
	})
}

// describe returns a fresh key and the hashes of a piece, which it reads into buf.
func (f fetcher) describe(buf []byte, off int64) ([]byte, error) {
	key, n := wire.NewID(f.rt.Uint64), int64(len(buf))
	f.Unlock()
	defer f.Lock()
	request := append(make([]byte, 0, keyLen+pieceBlocks*wire.HashLen), key[:]...)
	if f.holeAt(off, n) == n {
		return append(request, zeros[:blocksIn(n)*wire.HashLen]...), nil
	}
	hash, err := newHasher(key[:])
	if err != nil {
		return nil, err
	}
	return f.appendHashes(request, hash, buf, off), nil
}

func (f fetcher) ask(call *link.Call) error {
	call.View, call.Count, call.Timeout = f.state.View.ID, f.join.view.Seq, f.timeout
	call.Abort = func() bool { return f.resync != f.s || !f.state.View.Complete.Has(f.peer) }
	err := f.askPeer(&f.state.View.Members, f.peer, call)
	if now := f.rt.Now(); call.Reply.Busy || f.load.busy(now) {
		f.s.busyUntil = now.Add(busyFor)
	}
	return err
}

// put runs write, without the lock, once the writes that the peer's data may show
// are recorded here. Each is then applied after it, or is part of the doubt.
func (f fetcher) put(entries []byte, write func() error) error {
	f.s.awaitingRecords++
	recorded := f.Within(time.Second, func() bool { return f.resync != f.s || f.table.hasAll(entries) })
	f.s.awaitingRecords--
	if f.resync != f.s {
		return f.whyUnjoined()
	}
	if !recorded {
		return errors.New("the peer has writes that have not arrived here")
	}
	f.running++
	defer f.leave()
	err := f.unlocked(write)
	f.flusher.written++
	if err != nil && !errors.Is(err, errNoSpace) {
		return f.fail("write", err)
	}
	return err
}

func (f fetcher) punch(off, n int64) error {
	if f.holeAt(off, n) == n {
		return nil
	}
	return f.disk.Zero(store.DataOffset+off, n, true)
}

func (f fetcher) patch(off, n int64, reply wire.Reply, data []byte) error {
	off += store.DataOffset
	for r := range runs(reply.Zero, n) {
		if err := f.disk.Zero(off+r.from, r.to-r.from, true); err != nil {
			return err
		}
	}
	for r := range runs(reply.Data, n) {
		p := data[:r.to-r.from]
		data = data[len(p):]
		err := f.disk.Reserve(off+r.from, int64(len(p)))
		if errors.Is(err, syscall.ENOSPC) {
			return errNoSpace
		}
		if err == nil {
			err = f.disk.WriteAt(p, off+r.from)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// runs yields the byte ranges of the runs of blocks in mask, within a piece of n bytes.
func runs(mask uint32, n int64) func(yield func(span) bool) {
	return func(yield func(span) bool) {
		for rest := uint64(mask); rest != 0; {
			from := bits.TrailingZeros64(rest)
			to := from + bits.TrailingZeros64(^(rest >> from))
			rest = rest >> to << to
			if !yield(span{min(int64(from)*wire.HashBlock, n), min(int64(to)*wire.HashBlock, n)}) {
				return
			}
		}
	}
}
