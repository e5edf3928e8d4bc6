package control

// A [Stream] reaches a daemon on another host through a tunnel, which makes a connection
// of a [Carrier]'s messages. The step "tunnel" gets a ticket for one, and "close" ends it.
// In between the caller sends segments, and the daemon answers each with one of its own.
//
// A segment has the oldest bytes that its sender has not seen confirmed, and says where in the
// stream they belong. So any message may be lost, late or repeated, and each byte still
// arrives once and in order. A tunnel that no segment has reached for relayLease is closed.
//
// Tunnels leave room for other commands. A caller has one segment under way for all its tunnels,
// the daemon holds that only for a moment, and a tunnel that is idle waits at the caller.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

const (
	// With maxRelayedCalls, these callers have no more messages under way than a member relays to one pool.
	maxTunnelCallers = 4
	maxTunnels       = 8 * maxTunnelCallers

	// maxSegmentData leaves room for the header in a message of 64 KiB.
	maxSegmentData = 63 << 10
	// tunnelBuffer is the number of segments that an end keeps in each direction.
	tunnelBuffer = 4
	// tunnelWait is how long an end waits for room for a segment, and the daemon for something to answer with.
	tunnelWait = 5 * time.Millisecond
)

// segmentTag starts a segment. No step starts with it, since those are JSON.
const segmentTag = 1

// ticketLength is that of the text from crypto/rand, cut if a later Go makes it longer.
const ticketLength = 26

// segmentHeader is on the wire as it stands here, in big-endian order. The data follows it.
type segmentHeader struct {
	Tag    byte
	Ticket [ticketLength]byte
	// Offset is the place of the data in the sender's stream.
	Offset uint64
	// Received counts the bytes that the sender has taken from the other's stream.
	Received uint64
	// Last says that the sender's stream ends after the data.
	Last bool
}

type segment struct {
	segmentHeader
	data []byte
}

func isSegment(message []byte) bool { return len(message) > 0 && message[0] == segmentTag }

func (s segment) encode() []byte {
	s.Tag = segmentTag
	message := make([]byte, 0, binary.Size(s.segmentHeader)+len(s.data))
	message, _ = binary.Append(message, binary.BigEndian, s.segmentHeader) // It fails only for a type of no fixed size.
	return append(message, s.data...)
}

// parseSegment returns a segment whose data is a part of the message.
func parseSegment(message []byte) (s segment, err error) {
	n, err := binary.Decode(message, binary.BigEndian, &s.segmentHeader)
	if err != nil || s.Tag != segmentTag {
		return s, errors.New("a message is no segment of a relayed stream")
	}
	s.data = message[n:]
	if len(s.data) > maxSegmentData {
		return s, fmt.Errorf("a segment of %d bytes: the limit is %d", len(s.data), maxSegmentData)
	}
	return s, nil
}
