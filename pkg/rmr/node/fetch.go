package node

// A fetch copies claimed chunks from a complete peer, piece by piece. The member sends
// the hashes of what it has, and gets back the blocks that differ, together with the
// peer's table entries for the range. A run of chunks in a hole takes one question.

import (
	"errors"
	"iter"
	"math/bits"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	fetchTimeout = 10 * time.Second
	// A peer gets the short time while another is left to try, so that its stuck disk
	// does not get this member dropped too.
	shortFetchTimeout = time.Second
	// recordTimeout is how long a write that the peer has seen may take to arrive here.
	recordTimeout = time.Second
)

// fetch brings a pending, unclaimed chunk up to date, and with it those before
// limit that lie in the same hole.
func (y *syncer) fetch(s *resync, chunk, limit int64) error {
	claim := s.claim(chunk, min(limit, s.endOfHole(chunk)))
	defer func() {
		s.release(claim)
		y.mon.Broadcast()
	}()
	done, err := y.fetchFromAny(s, claim)
	if y.ended(s) {
		return y.admission.refusal()
	}
	if err != nil {
		s.problem = err.Error()
		return err
	}
	s.finish(done)
	y.unsure.clear(done)
	return nil
}

// fetchFromAny tries each complete peer once, beginning with a quick one.
func (y *syncer) fetchFromAny(s *resync, claim span) (span, error) {
	written := y.awaitEarlyWrites(s, claim)
	s.turn++
	first := y.peers.firstToAsk(s.turn) - 1
	untried := wire.Everyone &^ wire.One(y.meta.self)
	problem := errIncomplete
	for i := 0; i < wire.MaxMembers && !y.ended(s); i++ {
		peer := (first+i)%wire.MaxMembers + 1
		usable := y.meta.view().Complete & untried
		untried &^= wire.One(peer)
		if !usable.Has(peer) {
			continue
		}
		done, err := y.newFetcher(s, peer, usable).chunks(claim, written)
		if errors.Is(err, errNoSpace) {
			return span{}, err // no other peer can help
		}
		switch wire.CodeOf(err) {
		case wire.OK:
			return done, nil
		case wire.NoSpace:
			problem = wire.Refuse(wire.NoSpace, "member %d %v; free some on its node", peer, err)
		case wire.ReadFailed:
			problem = wire.Refuse(wire.ReadFailed, "member %d %v; overwrite that range of the pool", peer, err)
		default:
			problem = wire.Refuse(wire.Refused, "cannot fetch from member %d (%s): %v", peer, y.meta.view().Members[peer].Addr, err)
		}
	}
	return span{}, problem
}

// fetcher gets claimed chunks from one peer.
type fetcher struct {
	syncer  *syncer
	resync  *resync
	peer    int
	size    int64 // of the pool, when the fetch began
	timeout time.Duration
}

// newFetcher takes a peer, and those that are left to try, with that one among them.
func (y *syncer) newFetcher(s *resync, peer int, usable wire.Set) fetcher {
	f := fetcher{syncer: y, resync: s, peer: peer, size: y.meta.view().Size, timeout: fetchTimeout}
	if usable.Len() > 1 {
		f.timeout = shortFetchTimeout
	}
	return f
}

// chunks fetches at least the first chunk of claim, and returns what it has fetched.
// It leaves out what early writes have written, which only a claim of one chunk can hold.
func (f fetcher) chunks(claim span, written writtenRanges) (span, error) {
	meta := f.syncer.meta
	if claim.to > claim.from+1 {
		punched, err := f.hole(claim)
		if err != nil {
			return span{}, err
		}
		if !punched.empty() {
			return punched, nil
		}
	}
	first := span{claim.from, claim.from + 1}
	end := min(first.to<<meta.shift, f.size)
	for off, n := range written.piecesAround(first.from<<meta.shift, end) {
		if err := f.piece(off, n); err != nil {
			return span{}, err
		}
	}
	return first, nil
}

// hole punches the chunks at the start of claim that are still a hole on the peer, and returns them.
func (f fetcher) hole(claim span) (span, error) {
	shift := f.syncer.meta.shift
	off := claim.from << shift
	end := min(claim.to<<shift, f.size)
	got, err := f.ask(wire.Header{Op: wire.OpHole, Offset: off, Length: end - off}, nil)
	if err != nil {
		return span{}, err
	}
	defer got.free()
	if got.Length < end-off {
		f.resync.hole = span{}
		claim.to = (off + got.Length) >> shift
		end = claim.to << shift
	}
	if end <= off {
		return span{}, nil
	}
	return claim, f.put(got.body, func() error { return f.punch(off, end-off) })
}

// piece writes the peer's blocks that differ from those here or, in a streak, all of them.
func (f fetcher) piece(off, n int64) error {
	own, err := f.describe(off, n)
	if err != nil {
		return err
	}
	h := wire.Header{Op: wire.OpFetch, Offset: off, Length: n}
	if own.request == nil {
		h.Flags = wire.FlagWhole
	}
	got, err := f.ask(h, own.request)
	if wire.CodeOf(err) == wire.ReadFailed && f.syncer.data.table.Load() != nil {
		return f.salvage(off, n, err)
	}
	if err != nil {
		return err
	}
	defer got.free()
	var moved int64
	for _, length := range runs(got.Data, n) {
		moved += length
	}
	beyondPiece := uint64(got.Data|got.Zero) >> blocksIn(n)
	if int64(len(got.body)) < moved || beyondPiece != 0 {
		return wire.ErrMalformed
	}
	f.syncer.fetchedBytes += moved
	f.resync.streak.note(moved == n)
	blocks, entries := got.body[:moved], got.body[moved:]
	if got.Length >= n {
		shift := f.syncer.meta.shift
		f.resync.hole = span{off >> shift, (off + got.Length) >> shift}
		f.resync.skimming.promising = true
		return f.put(entries, func() error { return f.punch(off, n) })
	}
	sure := !f.syncer.unsure.touches(f.syncer.meta.chunksOf(off, n))
	return f.put(entries, func() error {
		if err := f.syncer.data.confirm(off, n, own, blockMask(^(got.Data | got.Zero)), sure); err != nil {
			return err
		}
		return f.patch(off, n, got.Reply, blocks)
	})
}

// describe returns an empty description for a piece that is fetched whole.
func (f fetcher) describe(off, n int64) (own description, err error) {
	whole := f.resync.streak.nextPiece()
	if whole {
		return own, nil
	}
	key := wire.NewID(f.syncer.mon.rt.Uint64)
	err = f.syncer.mon.unlocked(func() (err error) {
		own, err = describePiece(f.syncer.data, key, off, n)
		return err
	})
	return own, err
}

// salvage fetches a piece that the peer could not read, for the given cause. The peer has by
// then asked all members, this one too, for good copies. A block that it still has bad stays
// bad here, and keeps neither this member from becoming complete nor its neighbours from use.
func (f fetcher) salvage(off, n int64, cause error) error {
	got, err := f.ask(wire.Header{Op: wire.OpSalvage, Offset: off, Length: n}, nil)
	if wire.CodeOf(err) == wire.NoSpace {
		return err
	}
	if err != nil {
		return cause
	}
	defer got.free()
	theirs, err := wire.ParseBlocks(got.body, int(n))
	if err != nil {
		return err
	}
	return f.put(theirs.Entries, func() error {
		for i := range blocksIn(n) {
			if err := f.putBlock(off+int64(i)*wire.HashBlock, theirs, i); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f fetcher) putBlock(off int64, theirs wire.Blocks, i int) error {
	block, verdict, sum := theirs.Block(i)
	switch {
	case verdict == wire.Bad && !knockout.Off(knockout.BadStaysBad):
		return f.syncer.data.inheritBad(off, sum)
	case isZero(block):
		return f.punch(off, int64(len(block)))
	}
	return f.syncer.data.writeWithin(f.size, block, off, false)
}

func (f fetcher) ask(h wire.Header, data []byte) (peerAnswer, error) {
	y := f.syncer
	h.View = y.meta.view().ID
	h.Count = y.admission.joinView.Seq
	unwanted := func() bool { return y.ended(f.resync) || !y.meta.view().Complete.Has(f.peer) }
	got, err := y.peers.askForData(f.peer, &link.Call{Header: h, Data: data, Timeout: f.timeout, Abort: unwanted})
	now := y.mon.rt.Now()
	busy := got.Busy
	if !busy {
		busy = y.traffic.look(now)
	}
	if busy {
		f.resync.busyUntil = now.Add(busyFor)
	}
	return got, err
}

// put runs write, without the lock, once the writes that the peer's data may show
// are recorded here. Each is then applied after it, or is part of the doubt.
// Otherwise this member could hold a write that no map or table here knows of.
func (f fetcher) put(entries []byte, write func() error) error {
	y := f.syncer
	f.resync.awaitingRecords++
	recorded := y.mon.Within(recordTimeout, func() bool { return y.ended(f.resync) || y.table.hasAll(entries) })
	f.resync.awaitingRecords--
	if y.ended(f.resync) {
		return y.admission.refusal()
	}
	if !recorded {
		return errors.New("the peer has writes that have not arrived here")
	}
	y.admission.enter()
	defer y.admission.leave()
	err := y.mon.unlocked(func() error {
		err := write()
		if wire.CodeOf(err) == wire.ReadFailed {
			y.data.giveUpUnreadableSums() // for the next attempt
		}
		return err
	})
	y.durable.noteWritten()
	return y.durable.failUnlessRefusal(err)
}

func (f fetcher) punch(off, n int64) error {
	if f.syncer.data.holeAt(off, n) == n {
		return nil
	}
	return f.syncer.data.punchWithin(f.size, off, n)
}

func (f fetcher) patch(off, n int64, reply wire.Reply, blocks []byte) error {
	for at, length := range runs(reply.Zero, n) {
		if err := f.syncer.data.punchWithin(f.size, off+at, length); err != nil {
			return err
		}
	}
	for at, length := range runs(reply.Data, n) {
		if err := f.syncer.data.writeWithin(f.size, blocks[:length], off+at, false); err != nil {
			return err
		}
		blocks = blocks[length:]
	}
	return nil
}

// runs yields the offset and length of each run of blocks in mask, within a piece of n bytes.
func runs(mask uint32, n int64) iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		for rest := uint64(mask); rest != 0; {
			from := bits.TrailingZeros64(rest)
			to := from + bits.TrailingZeros64(^(rest >> from))
			rest = rest >> to << to
			start := min(int64(from)*wire.HashBlock, n)
			end := min(int64(to)*wire.HashBlock, n)
			if !yield(start, end-start) {
				return
			}
		}
	}
}
