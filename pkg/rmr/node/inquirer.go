package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// inquirer is the rest of the member, as checkedData sees it. Its methods take the lock.
type inquirer struct {
	mon       *monitor
	meta      *metadata
	admission *admission
	durable   *durability
	peers     *peers
	unsure    *unsure
}

func (q *inquirer) flush() error {
	q.mon.Lock()
	defer q.mon.Unlock()
	q.durable.noteWritten()
	return q.durable.flush()
}

func (q *inquirer) failWrite(cause error) error {
	q.mon.Lock()
	defer q.mon.Unlock()
	return q.durable.fail("write", cause)
}

// ask asks its audience side by side. It fails if the member is unjoined meanwhile, since
// the silence of the others would then mean nothing.
func (q *inquirer) ask(whom audience, off, n int64) (*evidence, error) {
	q.mon.Lock()
	defer q.mon.Unlock()
	if !q.admission.joined() {
		return nil, q.admission.refusal()
	}
	incarnation := q.admission.incarnation
	e := &evidence{asked: q.members(whom)}
	e.complete = e.asked & q.meta.view().Complete
	left := e.asked
	for peer := range e.asked.All() {
		q.mon.spawn(func() {
			defer q.mon.Broadcast()
			defer func() { left &^= wire.One(peer) }()
			q.askOne(e, peer, off, n, func() bool { return q.admission.incarnation != incarnation })
		})
	}
	q.mon.Until(func() bool { return left == 0 })
	if err := q.admission.still(incarnation); err != nil {
		e.free()
		return nil, err
	}
	if whom == alternates {
		e.worthWaiting = q.unsure.noteSilence(e.asked&^e.answered&^e.tooOld, q.mon.rt.Now())
	}
	return e, nil
}

func (q *inquirer) members(whom audience) wire.Set {
	v := q.meta.view()
	peers := v.Active &^ wire.One(q.meta.self)
	switch {
	case whom == everyPeer:
		return peers
	case whom == completePeers:
		return peers & v.Complete
	case whom == alternates && q.unsure.leads:
		return peers & v.Alternates
	}
	return 0
}

func (q *inquirer) askOne(e *evidence, peer int, off, n int64, abort func() bool) {
	got, err := q.peers.askForData(peer, &link.Call{
		Header: wire.Header{Op: wire.OpBlocks, View: q.meta.view().ID, Offset: off, Length: n}, Timeout: evidenceTimeout, Abort: abort,
	})
	// Release 1 refuses the operation as unknown or, while it syncs, as needing a complete copy.
	if wire.CodeOf(err) == wire.Unsupported || err != nil && err.Error() == errIncomplete.Error() {
		e.tooOld |= wire.One(peer)
	}
	if err != nil {
		return
	}
	e.buffers = append(e.buffers, got.buffer)
	e.copies[peer], err = wire.ParseBlocks(got.body, int(n))
	if err == nil {
		e.answered |= wire.One(peer)
	}
}
