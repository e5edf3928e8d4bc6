package sim

// A store in a file has troubles that one on a device has not. The file can leave its
// place or be truncated, and a copy-on-write file system can refuse an overwrite.

import (
	"errors"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

var (
	errMisplaced = errors.New("injected: the file has been moved away")
	errTruncated = errors.New("injected: the file has been truncated")
)

// refusal is the error of a write that has found no space, and changed nothing.
type refusal struct{}

func (refusal) Error() string   { return "injected: no room for a copy" }
func (refusal) Unwrap() error   { return syscall.ENOSPC }
func (refusal) Unchanged() bool { return true }

// fileState is what a store has beside its medium if it is a file.
type fileState struct {
	cutTo int64 // its length while that is less than the medium's, and otherwise 0
	// letGo says that the node has closed the file for being missing, and not opened it since.
	letGo bool
}

// file is a disk with the optional methods by which a node watches it.
type file struct {
	*disk
	size      int64 // as this process knows it
	truncated bool
	missed    bool // it has last said that it is misplaced
}

func (s *store) openForNode(p *process) node.Disk {
	d := s.open(p)
	if !s.w.plan.files {
		return d
	}
	s.letGo = false
	f := &file{disk: d}
	f.size, _ = f.Size() // it fails only for a process that is dead
	return f
}

func (f *file) IsDevice() bool { return false }

func (f *file) Misplaced() error {
	f.missed = f.misplaced
	if f.misplaced {
		return errMisplaced
	}
	return nil
}

func (f *file) Close() error {
	f.letGo = f.missed && !f.proc.dead
	return f.disk.Close()
}

func (f *file) Size() (int64, error) {
	size, err := f.disk.Size()
	if f.cutTo != 0 {
		size = f.cutTo
	}
	return size, err
}

func (f *file) Truncated() bool {
	if f.cutTo != 0 && f.cutTo < f.size {
		f.truncated = true
	}
	return f.truncated
}

func (f *file) AcceptTruncation() (err error) {
	f.truncated = false
	f.size, err = f.Size()
	return err
}

// checked follows a call that looks at the length when it is done.
func (f *file) checked(err error) error {
	if f.Truncated() {
		return errTruncated
	}
	return err
}

// extend follows a call that makes the file at least that long.
func (f *file) extend(length int64) {
	whole, err := f.disk.Size()
	if err != nil || f.cutTo == 0 {
		return
	}
	f.cutTo = max(f.cutTo, length)
	if f.cutTo >= whole {
		f.cutTo = 0
	}
}

func (f *file) Grow(size int64) error {
	if f.Truncated() {
		return errTruncated
	}
	if err := f.disk.Grow(size); err != nil {
		return err
	}
	f.extend(size)
	f.size = max(f.size, size)
	return nil
}

func (f *file) ReadAt(p []byte, off int64) error { return f.checked(f.disk.ReadAt(p, off)) }

func (f *file) TryReadAt(p []byte, off int64) bool {
	done := f.disk.TryReadAt(p, off)
	return done && !f.Truncated()
}

func (f *file) Extent(off, limit int64) (n int64, hole bool, err error) {
	n, hole, err = f.disk.Extent(off, limit)
	return n, hole, f.checked(err)
}

func (f *file) Sync() error { return f.checked(f.disk.Sync()) }

func (*file) StartReadAt([]byte, int64, func(error, *sched.Batch), *sched.Batch) bool  { return false }
func (*file) StartWriteAt([]byte, int64, func(error, *sched.Batch), *sched.Batch) bool { return false }

func (f *file) TryWriteAt(p []byte, off int64) bool {
	if f.truncated || f.refusals > 0 {
		return false
	}
	done := f.disk.TryWriteAt(p, off)
	if done {
		f.extend(off + int64(len(p)))
	}
	return done
}

func (f *file) WriteAt(p []byte, off int64) error {
	return f.write(f.disk.WriteAt, p, off, f.refusals)
}

// WriteDurable looks at the length first, so a truncation can still come in between.
func (f *file) WriteDurable(p []byte, off int64) error {
	f.Truncated()
	return f.write(f.disk.WriteDurable, p, off, f.refusals)
}

func (f *file) WriteMetadata(p []byte, off int64) error {
	f.Truncated()
	return f.write(f.disk.WriteDurable, p, off, f.metadataRefusals)
}

// write refuses the given share of its calls.
func (f *file) write(do func([]byte, int64) error, p []byte, off int64, refusals float64) error {
	if f.truncated {
		return errTruncated
	}
	if refusals > 0 && f.w.chance(refusals) {
		f.w.count("writes refused for want of room for a copy")
		return refusal{}
	}
	defer f.extend(off + int64(len(p)))
	return do(p, off)
}

// takeBack plays a daemon that overwrites no store, and attaches one that has returned.
func (p *process) takeBack(s *store) error {
	p.w.spawn(func() {
		p.w.within(time.Second, func() bool { return p.dead })
		p.w.until(func() bool { return p.dead || !s.misplaced })
		for s.letGo && p.ready {
			if err := p.node.Attach(s.pool.name, s.openForNode(p)); err != nil && s.info().Pool == "" {
				s.letGo = true
				p.w.within(time.Second, func() bool { return p.dead })
			}
		}
	})
	return errors.New("the pool's file is in the way")
}

func misplaceFile(p *pool, h *host) {
	w := p.w
	s := p.storeOn(h)
	w.note("move the file of %s away", s.name)
	s.misplaced = true
	w.later(20*time.Second, func() {
		w.note("put the file of %s back", s.name)
		s.misplaced = false
		w.wake()
	})
}

// refuseCopies leaves a copy-on-write file system with next to no room.
func refuseCopies(p *pool, h *host) {
	w := p.w
	p.causes.filled = true
	hosts := []*host{h}
	if w.chance(0.5) {
		hosts = w.hosts
	}
	data := pick(w, 0.1, 0.5, 1)
	metadata := pick(w, 0, 0.3, 1)
	if metadata > 0 { // a member that cannot store a view fails
		p.causes.ioErrors = true
		p.causes.cachesLost = true
	}
	for _, h := range hosts {
		s := p.storeOn(h)
		w.note("%s refuses %v of the writes of data, and %v of metadata", s.name, data, metadata)
		s.refusals = data
		s.metadataRefusals = metadata
		w.later(20*time.Second, func() {
			w.note("%s has room for copies", s.name)
			s.refusals = 0
			s.metadataRefusals = 0
		})
	}
}

// fileFaults are drawn only where the stores are files.
var fileFaults = []fault{
	{"misplaced file", oneDisk, misplaceFile},
	{"no room for copies", anywhere, refuseCopies},
}

// truncate cuts one member's file under load, and has its process die while it copes.
// If that leaves the pool unable to prove anything, an operator recovers it from
// another member. Nothing may be lost.
func (w *world) truncate() {
	if len(w.hosts) == 1 {
		return
	}
	w.count("truncations")
	w.takeEarlySnapshots()
	p := pick(w, w.pools...)
	at := w.rng.IntN(len(w.hosts))
	h := w.hosts[at]
	p.current.write(0, p.current.sectors(), true)
	p.current.drain(time.Minute)
	w.rt.Sleep(pick(w, 0, 16*time.Second)) // until then the intent map covers the loss
	w.load()
	w.rt.Sleep(w.span(5 * time.Millisecond))
	p.storeOn(h).cut(pick(w, 4096, dataOffset, dataOffset+w.rng.Int64N(w.plan.size)))
	for range w.rng.IntN(4) {
		w.load()
		w.rt.Sleep(w.span(pick(w, 2*time.Millisecond, 50*time.Millisecond, 3*time.Second)))
		pick(w, h.stop, func() { h.kill(false) })()
		w.until(func() bool { return h.proc == nil })
		w.startAll()
	}
	if w.chance(0.5) {
		p.current.gateway.crash(false)
		w.rt.Sleep(time.Second)
		p.recoverIfWaiting(1 + (at+1)%len(w.hosts))
	}
	w.rt.Sleep(2 * time.Second) // an idle member has a second to notice
	w.converge()
}

func (s *store) cut(length int64) {
	s.w.note("truncate %s to %d bytes", s.name, length)
	whole, _ := s.medium.Open(nil).Size() // a fresh handle does not fail
	s.medium.Poke(make([]byte, whole-length), length)
	s.cutTo = length
	// The member answers some requests with errors, and a pool that needs it starts anew.
	s.pool.causes.ioErrors = true
	s.pool.causes.cachesLost = true
}
