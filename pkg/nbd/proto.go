package nbd

import (
	"encoding/binary"
	"errors"
	"syscall"
)

var be = binary.BigEndian

const (
	magicGreeting    = 0x4e42444d41474943
	magicOption      = 0x49484156454f5054
	magicOptionReply = 0x0003e889045565a9
	magicRequest     = 0x25609513
	magicSimple      = 0x67446698
	magicChunk       = 0x668e33ef

	requestSize = 28
	maxName     = 4096
)

// Handshake flags, which are the same in both directions.
const (
	flagFixedNewstyle = 1 << 0
	flagNoZeroes      = 1 << 1
)

// Transmission flags.
const (
	flagHasFlags  = 1 << 0
	flagReadOnly  = 1 << 1
	flagFlush     = 1 << 2
	flagFUA       = 1 << 3
	flagTrim      = 1 << 5
	flagZeroes    = 1 << 6
	flagDF        = 1 << 7
	flagMultiConn = 1 << 8
	flagFastZero  = 1 << 11
)

const (
	optExportName = 1
	optAbort      = 2
	optList       = 3
	optStartTLS   = 5
	optInfo       = 6
	optGo         = 7
	optStructured = 8
	optListMeta   = 9
	optSetMeta    = 10
)

const (
	repAck         = 1
	repServer      = 2
	repInfo        = 3
	repMeta        = 4
	repUnsupported = 1<<31 + 1
	repPolicy      = 1<<31 + 2
	repInvalid     = 1<<31 + 3
	repTLSRequired = 1<<31 + 5
	repUnknown     = 1<<31 + 6
	repTooBig      = 1<<31 + 9
)

const (
	infoExport    = 0
	infoName      = 1
	infoBlockSize = 3
)

const (
	cmdRead   = 0
	cmdWrite  = 1
	cmdDisc   = 2
	cmdFlush  = 3
	cmdTrim   = 4
	cmdZero   = 6
	cmdStatus = 7
)

const (
	cmdFlagFUA      = 1 << 0
	cmdFlagNoHole   = 1 << 1
	cmdFlagDF       = 1 << 2
	cmdFlagOne      = 1 << 3
	cmdFlagFastZero = 1 << 4
)

const (
	chunkFlagDone = 1 << 0

	chunkNone   = 0
	chunkData   = 1
	chunkStatus = 5
	chunkError  = 1<<15 + 1
)

const (
	allocationContext = "base:allocation"
	bitmapPrefix      = "qemu:dirty-bitmap:"

	stateHole  = 1 << 0
	stateZero  = 1 << 1
	stateDirty = 1 << 0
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
	}, be.Uint32(b) == magicRequest
}

func (h header) append(b []byte) []byte {
	b = be.AppendUint32(b, magicRequest)
	b = be.AppendUint16(b, h.flags)
	b = be.AppendUint16(b, h.kind)
	b = be.AppendUint64(b, h.cookie)
	b = be.AppendUint64(b, h.offset)
	return be.AppendUint32(b, h.length)
}

func (h header) changesData() bool {
	return h.kind == cmdWrite || h.kind == cmdTrim || h.kind == cmdZero
}

// payload is the number of bytes that follow the header.
func (h header) payload() int64 {
	if h.kind == cmdWrite {
		return int64(h.length)
	}
	return 0
}
