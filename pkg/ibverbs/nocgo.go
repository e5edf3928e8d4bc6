//go:build !cgo

package ibverbs

import (
	"context"
	"errors"
	"net/netip"
)

// Supported says whether the program was built with cgo, which RDMA needs.
const Supported = false

var errNoCgo = errors.New("this program was built without cgo, which RDMA needs; build it with CGO_ENABLED=1 and a C compiler, or use tcp://")

// Without cgo there is no way to get a Conn or a Listener. The types are here so
// that callers compile; the files built with cgo document them.
type (
	// Conn is a reliable connection.
	Conn struct{}
	// Listener takes requests to connect.
	Listener struct{}
	// Group lets connections share registrations.
	Group struct{}
)

func Load() error                                                        { return errNoCgo }
func Resolve(context.Context, netip.Addr, netip.AddrPort) (*Conn, error) { return nil, errNoCgo }
func Listen(netip.AddrPort) (*Listener, error)                           { return nil, errNoCgo }

func (Config) Resolve(context.Context, netip.Addr, netip.AddrPort) (*Conn, error) {
	return nil, errNoCgo
}
func (Config) Listen(netip.AddrPort) (*Listener, error) { return nil, errNoCgo }

func (*Listener) Next() (*Conn, error) { return nil, errNoCgo }
func (*Listener) Port() int            { return 0 }
func (*Listener) Close()               {}

func (*Conn) Info() Info                                   { return Info{} }
func (*Conn) Open(Options) error                           { return errNoCgo }
func (*Conn) Connect(context.Context) error                { return errNoCgo }
func (*Conn) Accept() error                                { return errNoCgo }
func (*Conn) Reject(string)                                {}
func (*Conn) Register([]byte) (uint32, error)              { return 0, errNoCgo }
func (*Conn) RegisterShared([]byte) (uint32, error)        { return 0, errNoCgo }
func (*Conn) Expose([]byte) (uint32, Remote, error)        { return 0, Remote{}, errNoCgo }
func (*Conn) Send([]Work) error                            { return errNoCgo }
func (*Conn) Receive([]Receive) error                      { return errNoCgo }
func (*Conn) Poll(done []Completion) ([]Completion, error) { return done, errNoCgo }
func (*Conn) Wait() error                                  { return errNoCgo }
func (*Conn) Interrupt()                                   {}
func (*Conn) Close() error                                 { return nil }
