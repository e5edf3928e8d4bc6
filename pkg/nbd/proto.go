package nbd

import (
	"encoding/binary"
	"errors"
	"syscall"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

var be = binary.BigEndian

const (
	requestSize = 28
	maxName     = 4096
)

// errno is an error as the protocol numbers it.
type errno uint32

const (
	errPerm     errno = 1
	errIO       errno = 5
	errNoMem    errno = 12
	errInvalid  errno = 22
	errNoSpace  errno = 28
	errNotSup   errno = 95
	errShutdown errno = 108
)

func toErrno(err error, fastZero bool) errno {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		return errNoSpace
	case errors.Is(err, syscall.EPERM), errors.Is(err, syscall.EROFS):
		return errPerm
	case errors.Is(err, syscall.EINVAL):
		return errInvalid
	case errors.Is(err, syscall.ENOMEM):
		return errNoMem
	case errors.Is(err, syscall.ESHUTDOWN):
		return errShutdown
	case fastZero && errors.Is(err, errors.ErrUnsupported):
		return errNotSup
	}
	return errIO
}

// header is a request as it is on the wire, without its payload.
type header struct {
	flags, kind    uint16
	cookie, offset uint64
	length         uint32
}

func parseHeader(b []byte) (h header, ok bool) {
	return header{
		flags:  be.Uint16(b[4:]),
		kind:   be.Uint16(b[6:]),
		cookie: be.Uint64(b[8:]),
		offset: be.Uint64(b[16:]),
		length: be.Uint32(b[24:]),
	}, be.Uint32(b) == nbdproto.MagicRequest
}

func (h header) append(b []byte) []byte {
	b = be.AppendUint32(b, nbdproto.MagicRequest)
	b = be.AppendUint16(b, h.flags)
	b = be.AppendUint16(b, h.kind)
	b = be.AppendUint64(b, h.cookie)
	b = be.AppendUint64(b, h.offset)
	return be.AppendUint32(b, h.length)
}

func (h header) changesData() bool {
	return h.kind == nbdproto.CmdWrite || h.kind == nbdproto.CmdTrim || h.kind == nbdproto.CmdZero
}

// payload is the number of bytes that follow the header.
func (h header) payload() int64 {
	if h.kind == nbdproto.CmdWrite {
		return int64(h.length)
	}
	return 0
}
