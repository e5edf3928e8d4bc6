package rtrs

import (
	"errors"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/mem"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// This file is the public face of package mem.

var errNoMemNet = errors.New("mem:// is for tests, and needs an in-memory network; use tcp:// or rdma://")

// MemFate is what happens to a dial or a frame on a [MemNet]. A connection
// stays ordered whatever the delays.
type MemFate struct {
	Delay time.Duration
	// Lose makes this, and everything later in its direction of the connection,
	// vanish silently. A dial hangs until its time-out.
	Lose bool
	// Repeat delivers a request again later. Other frames ignore it.
	Repeat bool
	// Break ends the connection with an error at both ends.
	Break bool
}

// MemNet is a network in memory, for tests and simulators.
type MemNet struct {
	net *mem.Net
}

// NewMemNet returns an empty network. fate, which may be nil, is asked about
// each dial, message, frame and close, one at a time; it must not block, or call
// this package. The server's end is the address as dialled, and the client's
// has its host's name.
func NewMemNet(rt sched.Runtime, fate func(from, to Addr) MemFate) *MemNet {
	decide := func(from, to mem.Addr) mem.Fate {
		if fate == nil {
			return mem.Fate{}
		}
		return mem.Fate(fate(fromMem(from), fromMem(to)))
	}
	return &MemNet{net: mem.NewNet(rt, decide)}
}

// MemHost is one life of a machine on a [MemNet]. See [Config.Mem].
type MemHost struct {
	net  *MemNet
	host *mem.Host
}

// Host returns a new incarnation of a host, which from now on gets the dials to
// mem://NAME:PORT.
func (n *MemNet) Host(name string) *MemHost { return &MemHost{net: n, host: n.net.Host(name)} }

// Kill makes the host's listeners and connections vanish, and it can never send
// or dial again. If silent, as in a power cut, its peers hear nothing and dials
// to it hang. What it has already sent still arrives.
func (h *MemHost) Kill(silent bool) { h.host.Kill(silent) }

func toMem(a Addr) mem.Addr { return mem.Addr{Source: a.Source, Host: a.Host, Port: a.Port} }

func fromMem(a mem.Addr) Addr {
	return Addr{Scheme: SchemeMem, Source: a.Source, Host: a.Host, Port: a.Port}
}
