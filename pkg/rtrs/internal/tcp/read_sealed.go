package tcp

// A record opens only as a whole. So a sealed frame's data waits in the read buffer until
// all of it has come, and is then decrypted straight into its destination.

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// unsealer is the part of a reader that parses sealed frames.
type unsealer struct {
	records *records
	begun   bool // frame's head has come, and size bytes of data are due
	frame   transport.Frame
	size    int
	head    [maxHead]byte
}

// awaited is the length of the data that is due.
func (u *unsealer) awaited() int {
	if !u.begun {
		return 0
	}
	return sealedLen(u.size)
}

// parseSealed returns the end of p, which is less than a record.
func (r *reader) parseSealed(p []byte) (rest []byte, err error) {
	u := r.unsealer
	for {
		r.limitAnswers()
		switch {
		case u.begun && len(p) >= u.awaited():
			p, err = r.finishSealed(p)
		case !u.begun && len(p) > 0 && len(p) >= 1+int(p[0])+tagLen:
			p, err = r.beginSealed(p)
		default:
			return p, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// beginSealed takes the head at the start of p, and returns what follows it.
func (r *reader) beginSealed(p []byte) (rest []byte, err error) {
	u := r.unsealer
	headLen := int(p[0])
	if headLen > len(u.head) {
		return nil, errForged
	}
	end := 1 + headLen + tagLen
	head := u.head[:headLen]
	if err := u.records.open(head, p[1:end]); err != nil {
		return nil, err
	}
	u.frame, u.size, err = r.parseHead(head)
	if err != nil {
		return nil, err
	}
	if transport.FrameHeadLen(head) != headLen {
		return nil, fmt.Errorf("%w: a head that is longer than its header", transport.ErrProtocol)
	}
	u.begun = true
	return p[end:], nil
}

// finishSealed passes on the frame whose data p starts with, and returns what follows it.
func (r *reader) finishSealed(p []byte) (rest []byte, err error) {
	u := r.unsealer
	record := p[:u.awaited()]
	u.begun = false
	f := u.frame
	if f.Kind == transport.KindRequest {
		err = r.openRequest(&f, record)
	} else {
		f.Data, err = r.openReply(record)
	}
	if err != nil {
		return nil, err
	}
	return p[len(record):], r.sink.Receive(f)
}

// openRequest gives f a landing buffer, with its data.
func (r *reader) openRequest(f *transport.Frame, record []byte) error {
	buf, err := r.buffers.get()
	if err != nil {
		return err
	}
	f.Buf = buf
	f.Data = buf.Mem[:r.unsealer.size]
	if len(record) == 0 {
		return nil
	}
	if err := r.unsealer.records.open(f.Data, record); err != nil {
		buf.Drop()
		return err
	}
	return nil
}

// openReply returns the data, in the memory that its request has lent, or else in place. It
// holds r.mu from the loan to the last byte, so a cancel cannot take the memory back between them.
func (r *reader) openReply(record []byte) ([]byte, error) {
	if len(record) == 0 {
		return nil, nil
	}
	u := r.unsealer
	r.mu.Lock()
	defer r.mu.Unlock()
	data := r.lent(&u.frame, u.size)
	if data == nil {
		data = record[:u.size]
	}
	return data, u.records.open(data, record)
}
