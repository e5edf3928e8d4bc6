package nbd

import (
	"errors"
	"fmt"
)

// ErrInUse means that an export has a client, or is reserved.
var ErrInUse = errors.New("in use")

// reservation keeps new clients away from an export.
type reservation struct {
	refusal error
}

// Reserve keeps the export free of clients until release is called. It fails with
// [ErrInUse] if the export has a connection or an [Attachment], or is reserved
// already. Those who are refused meanwhile are told the reason, such as "it is
// being restored".
func (e *Export) Reserve(reason string) (release func(), err error) { return e.reserve(reason, nil) }

// Reserve is as [Export.Reserve], but leaves this kernel device as the export's only client.
func (a *Attachment) Reserve(reason string) (release func(), err error) {
	return a.export.reserve(reason, a)
}

func (e *Export) reserve(reason string, allowed client) (release func(), err error) {
	s := e.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.removed { // Its clients may be suspended.
		return nil, fmt.Errorf("export %q: %w", e.config.Name, ErrClosed)
	}
	if e.reserved != nil {
		return nil, e.reserved.refusal
	}
	for c := range e.clients {
		if c != allowed {
			return nil, fmt.Errorf("export %q is %w: %s", e.config.Name, ErrInUse, describeClient(c))
		}
	}
	r := &reservation{refusal: fmt.Errorf("export %q is %w: %s", e.config.Name, ErrInUse, reason)}
	e.reserved = r
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if e.reserved == r {
			e.reserved = nil
		}
	}, nil
}

func describeClient(c client) string {
	if c, ok := c.(*conn); ok {
		return fmt.Sprintf("an NBD client (%s) is connected", peerName(c.sock))
	}
	return "it is attached as a kernel device"
}

// InUse reports whether [Export.Reserve] would fail with [ErrInUse].
func (e *Export) InUse() bool {
	e.server.mu.Lock()
	defer e.server.mu.Unlock()
	return len(e.clients) > 0 || e.reserved != nil
}
