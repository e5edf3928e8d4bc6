package nbd

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// handshake is a connection until it has chosen an export. It reads without a
// buffer, so that no plain text can be carried across STARTTLS.
type handshake struct {
	server    *Server
	sock      net.Conn
	stream    net.Conn    // sock, or TLS over it
	tlsConfig *tls.Config // nil if TLS is not offered
	displaced atomic.Bool

	noZeroes   bool
	structured bool
	selected   selection
	replies    []byte // not yet written
	refusal    error  // the last one that an operator should hear of
	conn       *conn  // set once an export is chosen
}

var (
	errAborted  = errors.New("the client ended the handshake")
	errNeedsTLS = errors.New("this address requires TLS with a client certificate; use nbds:// or the client's TLS options")
)

// run returns a connection that has joined its export, or closes the socket.
func (h *handshake) run() *conn {
	err := h.negotiateInTime()
	if h.conn == nil {
		h.report(err)
		h.sock.Close()
		return nil
	}
	if err != nil {
		h.conn.abort(err) // It has joined, so it must still be served to its end, and leave.
	}
	return h.conn
}

func (h *handshake) negotiateInTime() error {
	if err := h.sock.SetDeadline(time.Now().Add(h.server.limits.Handshake)); err != nil {
		return err
	}
	if err := h.negotiate(); err != nil {
		return err
	}
	return h.sock.SetDeadline(time.Time{})
}

// report logs at most one line for a failed handshake.
func (h *handshake) report(err error) {
	switch {
	case h.displaced.Load():
		err = fmt.Errorf("it was the oldest of more than %d unfinished handshakes", h.server.limits.Connections)
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("it did not finish the NBD handshake in %s; check that it is an NBD client", h.server.limits.Handshake)
	case errors.Is(err, errAborted) || peerLeft(err):
		err = h.refusal
	}
	if err != nil {
		h.server.peerLog.Warn().Str("peer", peerName(h.sock)).Err(err).Msg("refused a connection to the NBD address")
	}
}

func peerLeft(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) ||
		errors.Is(err, net.ErrClosed) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func peerName(sock net.Conn) string {
	if addr, ok := sock.RemoteAddr().(*net.TCPAddr); ok {
		return addr.String()
	}
	return "local"
}

func (h *handshake) negotiate() error {
	greeting := be.AppendUint64(be.AppendUint64(nil, nbdproto.MagicGreeting), nbdproto.MagicOption)
	_, greetErr := h.stream.Write(be.AppendUint16(greeting, nbdproto.FlagFixedNewstyle|nbdproto.FlagNoZeroes))
	// A peer that spoke first and left still deserves its line in the log.
	var buf [16]byte
	if _, err := io.ReadFull(h.stream, buf[:4]); err != nil {
		return err
	}
	flags := be.Uint32(buf[:])
	if flags&^(nbdproto.FlagFixedNewstyle|nbdproto.FlagNoZeroes) != 0 {
		return foreignProtocol(buf[:4])
	}
	if greetErr != nil {
		return greetErr
	}
	h.noZeroes = flags&nbdproto.FlagNoZeroes != 0

	for h.conn == nil {
		if _, err := io.ReadFull(h.stream, buf[:]); err != nil {
			return err
		}
		if be.Uint64(buf[:]) != nbdproto.MagicOption {
			return foreignProtocol(buf[:8])
		}
		err := h.readOption(be.Uint32(buf[8:]), be.Uint32(buf[12:]))
		sendErr := h.send() // also the last replies of a handshake that ends here
		if err != nil {
			return err
		}
		if sendErr != nil {
			return sendErr
		}
	}
	return nil
}

// foreignProtocol explains the first bytes of a peer that does not speak NBD.
func foreignProtocol(first []byte) error {
	switch string(first[:4]) {
	case "GET ", "HEAD", "POST", "PUT ", "DELE", "OPTI", "PATC", "CONN", "TRAC", "PRI ":
		return errors.New("it sent an HTTP request, but this address speaks NBD; check the port")
	}
	if first[0] == 0x16 && first[1] == 3 {
		return errors.New("it began with TLS, as HTTPS does, but this address speaks NBD, where TLS follows STARTTLS; check the port")
	}
	return fmt.Errorf("it speaks another protocol (it sent %+q), but this address speaks NBD; check the port", first)
}

func (h *handshake) readOption(option, length uint32) error {
	if limit := h.server.limits.OptionBytes; int64(length) > int64(limit) {
		err := fmt.Errorf("option %d has %d bytes, and the limit is %d", option, length, limit)
		if option == nbdproto.OptExportName {
			return err
		}
		// Answer first: the rest may never come. The handshake's deadline bounds the skipping.
		h.refuse(option, nbdproto.RepTooBig, err)
		if err := h.send(); err != nil {
			return err
		}
		if option == nbdproto.OptSetMeta {
			h.selected = selection{}
		}
		_, err = io.CopyN(io.Discard, h.stream, int64(length))
		return err
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(h.stream, data); err != nil {
		return err
	}
	return h.option(option, data)
}

func (h *handshake) reply(option, kind uint32, data []byte) {
	b := be.AppendUint64(h.replies, nbdproto.MagicOptionReply)
	b = be.AppendUint32(be.AppendUint32(b, option), kind)
	h.replies = append(be.AppendUint32(b, uint32(len(data))), data...)
}

// refuse tells the client why, and the log too if the client then gives up.
func (h *handshake) refuse(option, kind uint32, why error) {
	h.refusal = why
	h.reply(option, kind, []byte(why.Error()))
}

func (h *handshake) send() error {
	if len(h.replies) == 0 {
		return nil
	}
	_, err := h.stream.Write(h.replies)
	h.replies = h.replies[:0]
	return err
}

// join makes the connection a client of e.
func (h *handshake) join(e *Export) error {
	c := newConn(e, h.sock, h.stream)
	c.structured = h.structured
	if h.selected.export == e {
		c.contexts = h.selected.contexts
	}
	if err := e.join(c); err != nil {
		return err
	}
	h.conn = c
	return nil
}
