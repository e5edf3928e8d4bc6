// Package nbdclient reads and writes an export of any NBD server, with several requests in
// flight on one connection. It knows nothing of pools, and trusts no length that a server sends.
package nbdclient

import (
	"encoding/binary"
	"fmt"
	"syscall"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

var be = binary.BigEndian

// The metadata contexts that [Options] can name.
const (
	// Allocation tells where the export reads as zeros.
	Allocation = nbdproto.AllocationContext
	// DirtyBitmap is followed by the bitmap's name.
	DirtyBitmap = nbdproto.BitmapPrefix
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
