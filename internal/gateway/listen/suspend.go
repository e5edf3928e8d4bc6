package listen

import (
	"errors"
	"fmt"
	"net"
	"os"
)

// Suspended is a listening socket on which nobody accepts. Clients that connect wait in its queue.
type Suspended struct {
	Socket *os.File
	File   FileID // of a Unix socket
}

// Suspend stops a listener that [Addr.Listen] or [Suspended.Resume] has made, and keeps its socket open.
func Suspend(l net.Listener) (s Suspended, err error) {
	switch l := l.(type) {
	case *net.TCPListener:
		s.Socket, err = l.File()
	case *unixListener:
		s.File = l.file
		s.Socket, err = l.File()
		if err == nil {
			l.unlinked.Store(true) // The file stays for the successor.
		}
	default:
		err = errors.New("it has no descriptor")
	}
	l.Close()
	return s, err
}

// Resume returns a listener on a duplicate of the socket.
func (s Suspended) Resume() (net.Listener, error) {
	opened, err := net.FileListener(s.Socket)
	if err != nil {
		return nil, err
	}
	onFile, ok := opened.(*net.UnixListener)
	if !ok {
		return opened, nil
	}
	l := &unixListener{UnixListener: onFile, file: s.File}
	if !l.hasFile() {
		l.Close()
		return nil, fmt.Errorf("%s was removed or replaced", l.Addr())
	}
	return l, nil
}

// Covers reports whether listening on a resolved address takes the connections to local.
// The port 0 stands for any.
func (a Addr) Covers(local net.Addr) bool {
	if a.Network != local.Network() {
		return false
	}
	got, ok := local.(*net.TCPAddr)
	if !ok {
		return a.Address == local.String()
	}
	want, err := net.ResolveTCPAddr("tcp", a.Address)
	if err != nil {
		return false
	}
	everyIP := want.IP == nil || want.IP.IsUnspecified()
	return (want.Port == 0 || want.Port == got.Port) && (everyIP || want.IP.Equal(got.IP))
}
