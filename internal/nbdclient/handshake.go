package nbdclient

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

const handshakeTimeout = 30 * time.Second

// Options say what a connection asks the server for.
type Options struct {
	Export string
	// Context is the one metadata context that is wanted. The server need not have it.
	Context string
	// TLS, if set, is required of the server.
	TLS *tls.Config
}

// export is what the server has said of an export.
type export struct {
	size       int64
	flags      uint16
	alignment  int
	maxPayload int
	hasContext bool
	contextID  uint32
}

// handshake takes a socket up to its first request.
type handshake struct {
	Options
	stream net.Conn // the socket, or TLS on it
	export export
}

// refusal is a server's error for an option.
type refusal struct {
	kind    uint32
	message []byte
}

func (r refusal) Error() string {
	switch {
	case r.kind == nbdproto.RepTLSRequired:
		return "the NBD server requires TLS; use nbds://HOST/EXPORT?tls-certificates=DIR"
	case len(r.message) > 0:
		return fmt.Sprintf("the NBD server refuses: %.200q", r.message)
	case r.kind == nbdproto.RepUnknown:
		return "the NBD server has no such export"
	case r.kind == nbdproto.RepUnsupported:
		return "the NBD server is too old"
	}
	return fmt.Sprintf("the NBD server refuses, with the error %d", r.kind-nbdproto.RepErrorBit)
}

func (h *handshake) run() error {
	_ = h.stream.SetDeadline(time.Now().Add(handshakeTimeout))
	if err := h.greet(); err != nil {
		return err
	}
	if h.TLS != nil {
		if err := h.startTLS(); err != nil {
			return fmt.Errorf("start TLS: %w", err)
		}
	}
	err := h.selectContext()
	_, refused := errors.AsType[refusal](err)
	if refused {
		h.export.hasContext = false // A copy can do without it.
	} else if err != nil {
		return err
	}
	if err := h.selectExport(); err != nil {
		return err
	}
	return h.stream.SetDeadline(time.Time{})
}

func (h *handshake) greet() error {
	var g greeting
	if err := binary.Read(h.stream, be, &g); err != nil {
		return fmt.Errorf("no greeting from an NBD server: %w", err)
	}
	if g.Magic != nbdproto.MagicGreeting {
		return errors.New("the peer is no NBD server")
	}
	var flags uint16
	if err := binary.Read(h.stream, be, &flags); err != nil {
		return err
	}
	if g.Style != nbdproto.MagicOption || flags&nbdproto.FlagFixedNewstyle == 0 {
		return errors.New("the NBD server is too old: it lacks the fixed newstyle handshake")
	}
	return binary.Write(h.stream, be, uint32(nbdproto.FlagFixedNewstyle))
}

func (h *handshake) startTLS() error {
	if err := h.ask(nbdproto.OptStartTLS, nil, noReply); err != nil {
		return err
	}
	secure := tls.Client(h.stream, h.TLS)
	h.stream = secure
	return secure.Handshake()
}

func (h *handshake) selectContext() error {
	if err := h.ask(nbdproto.OptStructured, nil, noReply); err != nil {
		return err
	}
	request := appendText(nil, h.Export)
	request = be.AppendUint32(request, 1)
	request = appendText(request, h.Context)
	return h.ask(nbdproto.OptSetMeta, request, func(kind uint32, body []byte) error {
		if kind != nbdproto.RepMeta || len(body) < 4 || string(body[4:]) != h.Context {
			return violation("it offers a context that was not asked for")
		}
		h.export.hasContext = true
		h.export.contextID = be.Uint32(body)
		return nil
	})
}

func (h *handshake) selectExport() error {
	request := appendText(nil, h.Export)
	request = be.AppendUint16(request, 1)
	request = be.AppendUint16(request, nbdproto.InfoBlockSize)
	h.export.size = -1
	h.export.alignment = 1
	h.export.maxPayload = maxPayload
	if err := h.ask(nbdproto.OptGo, request, h.export.takeInfo); err != nil {
		return err
	}
	if h.export.size < 0 {
		return violation("it gives the export no size")
	}
	return nil
}

func (e *export) takeInfo(kind uint32, body []byte) error {
	if kind != nbdproto.RepInfo || len(body) < 2 {
		return violation("it does not describe the export")
	}
	switch be.Uint16(body) {
	case nbdproto.InfoExport:
		if len(body) != 12 || be.Uint64(body[2:]) > math.MaxInt64/2 {
			return violation("the export's size is malformed")
		}
		e.size = int64(be.Uint64(body[2:]))
		e.flags = be.Uint16(body[10:])
	case nbdproto.InfoBlockSize:
		if len(body) != 14 {
			return violation("the export's block sizes are malformed")
		}
		least, most := be.Uint32(body[2:]), min(be.Uint32(body[10:]), maxPayload)
		if least == 0 || least&(least-1) != 0 || most < least {
			return violation("the export's block sizes are impossible")
		}
		e.alignment = int(least)
		e.maxPayload = int(most - most%least)
	}
	return nil
}

// ask sends an option, and gives take each reply before the acknowledgement.
func (h *handshake) ask(option uint32, request []byte, take func(kind uint32, body []byte) error) error {
	message := be.AppendUint64(nil, nbdproto.MagicOption)
	message = be.AppendUint32(message, option)
	message = appendText(message, string(request))
	if _, err := h.stream.Write(message); err != nil {
		return err
	}
	for {
		var header optionReplyHeader
		if err := binary.Read(h.stream, be, &header); err != nil {
			return fmt.Errorf("the NBD server ends the handshake: %w", err)
		}
		if header.Magic != nbdproto.MagicOptionReply || header.Option != option || header.Length > maxOptionReply {
			return violation("a reply in the handshake is malformed")
		}
		body := make([]byte, header.Length)
		if _, err := io.ReadFull(h.stream, body); err != nil {
			return err
		}
		if header.Kind == nbdproto.RepAck {
			return nil
		}
		if header.Kind&nbdproto.RepErrorBit != 0 {
			return refusal{header.Kind, body}
		}
		if err := take(header.Kind, body); err != nil {
			return err
		}
	}
}

func noReply(uint32, []byte) error {
	return violation("it sends a reply that the option does not have")
}

// appendText puts the length before the text.
func appendText(b []byte, text string) []byte {
	return append(be.AppendUint32(b, uint32(len(text))), text...)
}
