package nbd

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
)

var errMalformed = errors.New("the option's data is malformed")

// option answers one option. An error ends the handshake.
func (h *handshake) option(option uint32, data []byte) error {
	needsTLS := h.tlsConfig != nil && h.stream == h.sock
	if needsTLS && option != optStartTLS && option != optAbort {
		if option == optExportName {
			return errNeedsTLS
		}
		h.refuse(option, repTLSRequired, errNeedsTLS)
		return nil
	}
	if len(data) > 0 && (option == optList || option == optStartTLS || option == optStructured) {
		h.refuse(option, repInvalid, errMalformed)
		return nil
	}
	switch option {
	case optExportName:
		return h.exportName(string(data))
	case optAbort:
		h.reply(option, repAck, nil)
		return errAborted
	case optList:
		for _, name := range h.server.names() {
			h.reply(option, repServer, append(be.AppendUint32(nil, uint32(len(name))), name...))
		}
		h.reply(option, repAck, nil)
	case optStartTLS:
		return h.startTLS()
	case optInfo, optGo:
		h.info(option, data)
	case optStructured:
		h.structured = true
		h.reply(option, repAck, nil)
	case optListMeta, optSetMeta:
		h.meta(option, data)
	default:
		h.reply(option, repUnsupported, nil)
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
		h.refuse(optStartTLS, repPolicy, errors.New("this address does not offer TLS; connect without it"))
		return nil
	case h.stream != h.sock:
		h.refuse(optStartTLS, repInvalid, errors.New("TLS is on already"))
		return nil
	}
	h.reply(optStartTLS, repAck, nil)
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
		h.refuse(option, repInvalid, errMalformed)
		return
	}
	e := h.server.lookup(name)
	if e == nil {
		h.refuse(option, repUnknown, unknownExport(name))
		return
	}
	if option == optGo {
		err := h.join(e)
		if errors.Is(err, errTooMany) || errors.Is(err, ErrInUse) {
			h.refuse(option, repPolicy, err)
			return
		}
		if err != nil {
			h.refuse(option, repUnknown, err)
			return
		}
	}
	h.reply(option, repInfo, h.appendExport(be.AppendUint16(nil, infoExport), e))
	sizes := be.AppendUint32(be.AppendUint16(nil, infoBlockSize), uint32(e.config.Alignment))
	h.reply(option, repInfo, be.AppendUint32(be.AppendUint32(sizes, 4096), MaxPayload))
	for i := 2; i < len(wanted); i += 2 {
		if be.Uint16(wanted[i:]) == infoName {
			h.reply(option, repInfo, append(be.AppendUint16(nil, infoName), e.config.Name...))
			break
		}
	}
	h.reply(option, repAck, nil)
}

func (h *handshake) meta(option uint32, data []byte) {
	selects := option == optSetMeta
	if selects {
		h.selected = selection{}
		if !h.structured {
			h.refuse(option, repInvalid, errors.New("ask for structured replies before a metadata context"))
			return
		}
	}
	name, queries, ok := parseMeta(data)
	if !ok {
		h.refuse(option, repInvalid, errMalformed)
		return
	}
	e := h.server.lookup(name)
	if e == nil {
		h.refuse(option, repUnknown, unknownExport(name))
		return
	}
	for _, c := range e.contexts() {
		switch {
		case selects && slices.Contains(queries, c.name):
			id := contextID(len(h.selected.contexts))
			h.selected = selection{export: e, contexts: append(h.selected.contexts, c)}
			h.reply(option, repMeta, append(be.AppendUint32(nil, id), c.name...))
		case !selects && c.listedBy(queries):
			h.reply(option, repMeta, append(be.AppendUint32(nil, 0), c.name...))
		}
	}
	h.reply(option, repAck, nil)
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
