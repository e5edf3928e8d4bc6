package control

// A call can also be relayed to a daemon on another host, by a [Carrier] of short
// messages that may be lost. The call then lives in the daemon, and the caller drives it
// in steps, each of which is safe to repeat:
//
//	open   the daemon makes room for one call, and gives it a random ticket
//	run    starts the call, unless that has been done, and waits a moment for its reply
//	close  cancels the call, and forgets it
//
// So a call outlasts the loss of any message, and is carried out at most once: a ticket
// starts one call, and no other daemon knows it. A call that no step has asked about for
// relayLease is closed, as when a caller on the socket hangs up.

import "time"

const (
	maxRelayedCalls   = 12
	maxRelayedRequest = 16 << 10
	maxRelayedReply   = 8 << 20
	// relayPiece is the part of a reply that one message carries.
	relayPiece = 32 << 10
	// relayWait is how long a step waits for the reply, and so how often progress is shown.
	relayWait  = 200 * time.Millisecond
	relayLease = 30 * time.Second
)

const (
	stepOpen  = "open"
	stepRun   = "run"
	stepClose = "close"
	// stepTunnel is the stepOpen of a stream; see tunnel.go.
	stepTunnel = "tunnel"
)

// step is a message to the daemon, as JSON.
type step struct {
	Step   string `json:"step"`
	Ticket string `json:"ticket,omitempty"`
	Call   *call  `json:"call,omitempty"`
	From   string `json:"from,omitempty"`   // what the caller calls itself
	Offset int    `json:"offset,omitempty"` // the bytes of the reply that the caller has
}

// stepResult answers a step. Length is 0 until the call has ended.
type stepResult struct {
	Ticket   string    `json:"ticket,omitempty"` // empty if the daemon does not know the call
	Progress *[2]int64 `json:"progress,omitempty"`
	Length   int       `json:"length,omitempty"` // of the encoded reply
	Piece    []byte    `json:"piece,omitempty"`
}
