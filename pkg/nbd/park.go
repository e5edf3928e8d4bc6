package nbd

// A hand-over must stop the driver from sending, without stopping the answers. A request
// whose sending blocks is repeated as soon as the socket closes, whereas one that was sent
// and not answered waits for its timer. So a parked socket gets the smallest buffer, and
// what we read from it stays there and fills it.
//
// The driver must stop between two requests. If a signal interrupts it in the middle of a
// write, a kernel with the patch "nbd: fix partial sending" ties the write to that socket,
// and fails it if the socket closes. So while a write is incomplete, the reader keeps making
// a little room. That may let the start of another write in, which is completed in turn.

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// The room changes each time by roomStep, and stays below maxRoom. With a constant
// room, a stream of equal writes could stop at the same point of each for ever.
const (
	maxRoom  = 6 << 10
	roomStep = 2309 // shares no factor with maxRoom
)

// parking is the reader's part of a parked socket.
type parking struct {
	inWrite func() bool // reports whether the reader waits for the rest of a payload
	room    int
	// woken says that the driver goes on until the socket is full. Otherwise it may be
	// asleep although there is room, since Linux wakes it only when the socket is nearly empty.
	woken bool
}

func (s *socket) park() {
	s.setRoom(0) // first, because only the reader may change the room of a parked socket
	s.parked.Store(true)
}

// setRoom sets the driver's send buffer. Linux doubles the size, and has a minimum of about 4 KiB.
func (s *socket) setRoom(size int) {
	_ = unix.SetsockoptInt(s.theirs, unix.SOL_SOCKET, unix.SO_SNDBUF, size) // else it only fills later
}

// full says yes if it cannot tell.
func (s *socket) full() bool {
	size, err := unix.GetsockoptInt(s.theirs, unix.SOL_SOCKET, unix.SO_SNDBUF)
	return err != nil || queued(s.theirs, unix.SIOCOUTQ) >= size
}

// peek reads from a parked socket.
func (s *socket) peek(fd int, p []byte) (int, error) {
	n, _, err := unix.Recvfrom(fd, p, unix.MSG_PEEK)
	if err == nil {
		s.peeked.Add(int64(n))
		return n, nil
	}
	if !errors.Is(err, unix.EAGAIN) {
		return 0, err
	}
	switch {
	case !s.parking.inWrite():
		s.setRoom(0)
	case s.full() || !s.parking.woken:
		if err := s.makeRoom(fd); err != nil {
			return 0, err
		}
	}
	return 0, unix.EAGAIN
}

// makeRoom takes the bytes that have been peeked at out of the socket.
func (s *socket) makeRoom(fd int) error {
	s.parking.room = (s.parking.room + roomStep) % maxRoom
	s.setRoom(s.parking.room)
	var scratch [16 << 10]byte
	for s.peeked.Load() > 0 {
		size := min(s.peeked.Load(), int64(len(scratch)))
		n, err := unix.Read(fd, scratch[:size])
		if err != nil {
			return err
		}
		if n == 0 {
			return io.ErrUnexpectedEOF
		}
		s.peeked.Add(-int64(n))
	}
	s.parking.woken = queued(fd, unix.SIOCINQ) == 0
	return nil
}
