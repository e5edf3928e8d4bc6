package tcp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// On TCP, a handshake message is: msgMagic, a 16-bit length, the message, and a
// checksum of all that. A frame is: a checksum of the rest of its head, a
// checksum of its data, the prefix, the header, and the data. The head has its
// own so that a damaged length is caught before it is waited for.

const (
	msgMagic = "RTRS"
	// SumsLen is the length of the two checksums that start a frame.
	SumsLen = 8
	maxHead = SumsLen + transport.PrefixLen + transport.MaxHeader
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errChecksum = errors.New("data was damaged on the way (CRC32C mismatch); check the network and the memory of both ends")
)

func checksum(p []byte) uint32 { return crc32.Checksum(p, castagnoli) }

// SealHead fills in the checksums at the start of a frame's head.
func SealHead(head, data []byte) {
	binary.LittleEndian.PutUint32(head[4:], checksum(data))
	binary.LittleEndian.PutUint32(head, checksum(head[4:]))
}

// WrapMsg returns a handshake message as it goes on the wire.
func WrapMsg(p []byte) []byte {
	wire := binary.LittleEndian.AppendUint16([]byte(msgMagic), uint16(len(p)))
	wire = append(wire, p...)
	return binary.LittleEndian.AppendUint32(wire, checksum(wire))
}

// UnwrapMsg reads no further than the message, since TLS or frames follow.
func UnwrapMsg(r io.Reader) ([]byte, error) {
	const lead = len(msgMagic) + 2
	wire := make([]byte, lead)
	n, err := io.ReadFull(r, wire)
	// Even a few bytes can show another protocol, which says more than the error.
	seen := min(n, len(msgMagic))
	if string(wire[:seen]) != msgMagic[:seen] {
		return nil, foreign(wire[:n])
	}
	if err != nil {
		return nil, err
	}
	size := int(binary.LittleEndian.Uint16(wire[len(msgMagic):]))
	if size < 1 || size > transport.MaxMsg {
		return nil, fmt.Errorf("%w: a handshake message of %d bytes, the limit is %d", transport.ErrProtocol, size, transport.MaxMsg)
	}
	wire = append(wire, make([]byte, size+4)...)
	if _, err := io.ReadFull(r, wire[lead:]); err != nil {
		return nil, err
	}
	if binary.LittleEndian.Uint32(wire[lead+size:]) != checksum(wire[:lead+size]) {
		return nil, errChecksum
	}
	return wire[lead : lead+size], nil
}

// foreign names the protocol that starts with p.
func foreign(p []byte) error {
	httpStarts := []string{"GET ", "HEAD", "POST", "PUT ", "DELE", "OPTI", "PATC", "CONN", "TRAC", "PRI ", "HTTP"}
	var name string
	start := string(p[:min(len(p), 4)])
	switch {
	case slices.Contains(httpStarts, start):
		name = "HTTP"
	case start == "NBDM":
		name = "NBD"
	case start == "SSH-":
		name = "SSH"
	case p[0] == 0x16:
		name = "TLS, perhaps HTTPS"
	default:
		name = fmt.Sprintf("an unknown protocol (it began with % x)", p)
	}
	return fmt.Errorf("the peer speaks %s, and this end speaks RTRS; check the port", name)
}

func (c *Conn) WriteMsg(p []byte) error {
	if _, err := c.stream.Write(WrapMsg(p)); err != nil {
		return c.failure(err)
	}
	return nil
}

func (c *Conn) ReadMsg() ([]byte, error) {
	p, err := UnwrapMsg(c.stream)
	if err != nil {
		return nil, c.failure(err)
	}
	return p, nil
}
