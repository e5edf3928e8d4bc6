package nbd

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

var errMalformed = errors.New("the option's data is malformed")

// option answers one option. An error ends the handshake.
func (h *handshake) option(option uint32, data []byte) error {
	needsTLS := h.tlsConfig != nil && h.stream == h.sock
	if needsTLS && option != nbdproto.OptStartTLS && option != nbdproto.OptAbort {
		if option == nbdproto.OptExportName {
			return errNeedsTLS
		}
		h.refuse(option, nbdproto.RepTLSRequired, errNeedsTLS)
		return nil
	}
	if len(data) > 0 && (option == nbdproto.OptList || option == nbdproto.OptStartTLS || option == nbdproto.OptStructured) {
		h.refuse(option, nbdproto.RepInvalid, errMalformed)
		return nil
	}
	switch option {
	case nbdproto.OptExportName:
		return h.exportName(string(data))
	case nbdproto.OptAbort:
		h.reply(option, nbdproto.RepAck, nil)
		return errAborted
	case nbdproto.OptList:
		for _, name := range h.server.names() {
			h.reply(option, nbdproto.RepServer, append(be.AppendUint32(nil, uint32(len(name))), name...))
		}
		h.reply(option, nbdproto.RepAck, nil)
	case nbdproto.OptStartTLS:
		return h.startTLS()
	case nbdproto.OptInfo, nbdproto.OptGo:
		h.info(option, data)
	case nbdproto.OptStructured:
		h.structured = true
		h.reply(option, nbdproto.RepAck, nil)
	case nbdproto.OptListMeta, nbdproto.OptSetMeta:
		h.meta(option, data)
	default:
		h.reply(option, nbdproto.RepUnsupported, nil)
	}
	return nil
}

func unknownExport(name string) error {
	if name == "" {
		return errors.New("there is no default export; list the exports and name one")
	}
	return fmt.Errorf("there is no export %+.64q; list the exports and name one", name)
}

func (h *handshake) exportName(name string) error {
	e := h.server.lookup(name)
	if e == nil {
		return unknownExport(name)
	}
	if err := h.join(e); err != nil {
		return err
	}
	h.replies = h.appendExport(h.replies, e)
	if !h.noZeroes {
		h.replies = append(h.replies, make([]byte, 124)...)
	}
	return nil
}

func (h *handshake) appendExport(b []byte, e *Export) []byte {
	return be.AppendUint16(be.AppendUint64(b, uint64(e.Size())), e.flags(h.structured))
}

func (h *handshake) startTLS() error {
	switch {
	case h.tlsConfig == nil:
		h.refuse(nbdproto.OptStartTLS, nbdproto.RepPolicy, errors.New("this address does not offer TLS; connect without it"))
		return nil
	case h.stream != h.sock:
		h.refuse(nbdproto.OptStartTLS, nbdproto.RepInvalid, errors.New("TLS is on already"))
		return nil
	}
	h.reply(nbdproto.OptStartTLS, nbdproto.RepAck, nil)
	if err := h.send(); err != nil {
		return err
	}
	secure := tls.Server(h.sock, h.tlsConfig)
	if err := secure.Handshake(); err != nil {
		h.refusal = fmt.Errorf("TLS failed: %w; check the certificates at both ends", err)
		return h.refusal
	}
	h.stream = secure
	h.refusal = nil
	return nil
}

// cutString splits off a string that follows its 32-bit length.
func cutString(data []byte) (s string, rest []byte, ok bool) {
	if len(data) < 4 || int64(be.Uint32(data)) > int64(len(data)-4) {
		return "", nil, false
	}
	end := 4 + int(be.Uint32(data))
	return string(data[4:end]), data[end:], true
}

func (h *handshake) info(option uint32, data []byte) {
	name, wanted, ok := cutString(data)
	if !ok || len(wanted) < 2 || len(wanted) != 2+2*int(be.Uint16(wanted)) {
		h.refuse(option, nbdproto.RepInvalid, errMalformed)
		return
	}
	e := h.server.lookup(name)
	if e == nil {
		h.refuse(option, nbdproto.RepUnknown, unknownExport(name))
		return
	}
	if option == nbdproto.OptGo {
		err := h.join(e)
		if errors.Is(err, errTooMany) || errors.Is(err, ErrInUse) {
			h.refuse(option, nbdproto.RepPolicy, err)
			return
		}
		if err != nil {
			h.refuse(option, nbdproto.RepUnknown, err)
			return
		}
	}
	h.reply(option, nbdproto.RepInfo, h.appendExport(be.AppendUint16(nil, nbdproto.InfoExport), e))
	sizes := be.AppendUint32(be.AppendUint16(nil, nbdproto.InfoBlockSize), uint32(e.config.Alignment))
	h.reply(option, nbdproto.RepInfo, be.AppendUint32(be.AppendUint32(sizes, 4096), MaxPayload))
	for i := 2; i < len(wanted); i += 2 {
		if be.Uint16(wanted[i:]) == nbdproto.InfoName {
			h.reply(option, nbdproto.RepInfo, append(be.AppendUint16(nil, nbdproto.InfoName), e.config.Name...))
			break
		}
	}
	h.reply(option, nbdproto.RepAck, nil)
}

func (h *handshake) meta(option uint32, data []byte) {
	selects := option == nbdproto.OptSetMeta
	if selects {
		h.selected = selection{}
		if !h.structured {
			h.refuse(option, nbdproto.RepInvalid, errors.New("ask for structured replies before a metadata context"))
			return
		}
	}
	name, queries, ok := parseMeta(data)
	if !ok {
		h.refuse(option, nbdproto.RepInvalid, errMalformed)
		return
	}
	e := h.server.lookup(name)
	if e == nil {
		h.refuse(option, nbdproto.RepUnknown, unknownExport(name))
		return
	}
	for _, c := range e.contexts() {
		switch {
		case selects && slices.Contains(queries, c.name):
			id := contextID(len(h.selected.contexts))
			h.selected = selection{export: e, contexts: append(h.selected.contexts, c)}
			h.reply(option, nbdproto.RepMeta, append(be.AppendUint32(nil, id), c.name...))
		case !selects && c.listedBy(queries):
			h.reply(option, nbdproto.RepMeta, append(be.AppendUint32(nil, 0), c.name...))
		}
	}
	h.reply(option, nbdproto.RepAck, nil)
}

// parseMeta returns the export's name, and the queries.
func parseMeta(data []byte) (name string, queries []string, ok bool) {
	name, data, ok = cutString(data)
	if !ok || len(data) < 4 {
		return "", nil, false
	}
	count := be.Uint32(data)
	data = data[4:]
	for range count {
		var query string
		query, data, ok = cutString(data)
		if !ok {
			return "", nil, false
		}
		queries = append(queries, query)
	}
	return name, queries, len(data) == 0
}
