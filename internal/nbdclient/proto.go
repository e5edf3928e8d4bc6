// Package nbdclient reads and writes an export of any NBD server, with several requests in
// flight on one connection. It knows nothing of pools, and trusts no length that a server sends.
package nbdclient

import (
	"encoding/binary"
	"fmt"
	"syscall"
)

var be = binary.BigEndian

// The metadata contexts that [Options] can name.
const (
	// Allocation tells where the export reads as zeros.
	Allocation = "base:allocation"
	// DirtyBitmap is followed by the bitmap's name.
	DirtyBitmap = "qemu:dirty-bitmap:"
)

const (
	magicGreeting    = 0x4e42444d41474943
	magicOption      = 0x49484156454f5054
	magicOptionReply = 0x0003e889045565a9
	magicRequest     = 0x25609513
	magicSimple      = 0x67446698
	magicChunk       = 0x668e33ef

	flagFixedNewstyle = 1 << 0

	flagReadOnly = 1 << 1
	flagFlush    = 1 << 2
	flagZeroes   = 1 << 6

	optStartTLS   = 5
	optGo         = 7
	optStructured = 8
	optSetMeta    = 10

	repAck         = 1
	repInfo        = 3
	repMeta        = 4
	repErrorBit    = 1 << 31
	repUnsupported = repErrorBit + 1
	repTLSRequired = repErrorBit + 5
	repUnknown     = repErrorBit + 6

	infoExport    = 0
	infoBlockSize = 3

	cmdRead   = 0
	cmdWrite  = 1
	cmdDisc   = 2
	cmdFlush  = 3
	cmdZero   = 6
	cmdStatus = 7

	cmdFlagOne = 1 << 3

	chunkFlagDone = 1 << 0

	chunkNone     = 0
	chunkData     = 1
	chunkHole     = 2
	chunkStatus   = 5
	chunkErrorBit = 1 << 15

	stateDirty = 1 << 0
	stateZero  = 1 << 1
)

const (
	// maxPayload is what every server takes, unless it announces less.
	maxPayload = 32 << 20
	// maxOptionReply and maxChunk bound what is allocated for a server's message.
	maxOptionReply = 64 << 10
	maxChunk       = 16 << 20
	// maxStatusLength is the longest range that one request for block status names.
	maxStatusLength = 1 << 30
)

// The fixed parts of messages, as they are on the wire.
type (
	greeting struct {
		Magic, Style uint64
	}
	optionReplyHeader struct {
		Magic                uint64
		Option, Kind, Length uint32
	}
	requestHeader struct {
		Magic          uint32
		Flags, Command uint16
		Cookie, Offset uint64
		Length         uint32
	}
	simpleHeader struct {
		Error  uint32
		Cookie uint64
	}
	chunkHeader struct {
		Flags, Kind uint16
		Cookie      uint64
		Length      uint32
	}
)

// serverError is a server's refusal of one request. The protocol numbers errors as Linux does.
func serverError(code uint32, message []byte) error {
	if len(message) == 0 {
		return fmt.Errorf("the NBD server answers: %w", syscall.Errno(code))
	}
	return fmt.Errorf("the NBD server answers: %w (%.200q)", syscall.Errno(code), message)
}

func violation(what string) error { return fmt.Errorf("the NBD server breaks the protocol: %s", what) }
