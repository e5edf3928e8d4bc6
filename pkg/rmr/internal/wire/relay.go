package wire

import "time"

// The control operations with which a member relays a command to the gateway that holds it.
const (
	// OpRelay brings a command, and is answered with its Answer. The epoch in the header is
	// the one that the member must have promised. A refusal means that no gateway has the command.
	OpRelay Op = 52 + iota
	// OpCollect asks a node for a command for any of the session's gateways. It names no store.
	OpCollect
	// OpAnswer brings the Answer to a command that the session has collected.
	OpAnswer
)

// Limits on relayed commands.
const (
	// MaxRelay is the greatest length of a command, and of an answer.
	MaxRelay = 64 << 10
	// MaxRelayedToPool and MaxRelayed bound the commands that are under way on a node, and on a gateway.
	MaxRelayedToPool = 16
	MaxRelayed       = 256
	// CollectWithin and AnswerWithin are how long a member waits for the holder.
	CollectWithin = 2 * time.Second
	AnswerWithin  = time.Minute
)

// Relay is a command for the holder.
type Relay struct{ Data []byte }

func (m *Relay) code(c *codec) { c.relayed(&m.Data) }

// Collected answers OpCollect.
type Collected struct {
	Number  uint64 // that the member has given the command; 0 if there is none
	Store   ID
	Gateway uint64 // that it is for
	Data    []byte
	More    bool // the node may have another
}

func (m *Collected) code(c *codec) {
	c.uint(&m.Number)
	c.id(&m.Store)
	c.uint(&m.Gateway)
	c.relayed(&m.Data)
	c.flag(&m.More)
}

// Outcome says what has become of a relayed command.
type Outcome uint8

// The outcomes. The data of all but Done is a text that says why.
const (
	Unknown  Outcome = iota // the holder has collected it, and not answered
	Done                    // the holder's handler has answered
	Failed                  // the holder's handler has returned an error
	Declined                // no handler has seen it
)

// Answer goes from the holder to the member, and from there to the sender.
type Answer struct {
	Number  uint64
	Outcome Outcome
	Data    []byte
}

func (m *Answer) code(c *codec) {
	c.uint(&m.Number)
	number(c, &m.Outcome, Declined)
	c.relayed(&m.Data)
}

// Explain returns an answer whose data is a text, which it cuts to fit.
func Explain(outcome Outcome, why string) *Answer {
	return &Answer{Outcome: outcome, Data: []byte(why[:min(len(why), MaxRelay)])}
}

func (c *codec) relayed(v *[]byte) {
	c.bytes(v)
	c.require(len(*v) <= MaxRelay)
}
