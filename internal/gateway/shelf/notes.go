package shelf

import (
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// Notes is what a gateway tells its successor, so that a client that connects anew is not misled.
type Notes struct {
	// Tenants has the pool that each address has been configured for, or "" if there have been several.
	Tenants map[listen.Addr]string
	Ended   []Ended
}

// Ended is a pool whose end was final.
type Ended struct {
	Name string `json:"name"`
	ID   rmr.ID `json:"id"`
	// Cause names the kind of end, and Reason tells it.
	Cause  string `json:"cause"`
	Reason string `json:"reason"`
}

// Notes returns what was last set. The caller must not change it.
func (s *Shelf) Notes() Notes {
	if s == nil {
		return Notes{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.notes
}

// SetNotes replaces the notes.
func (s *Shelf) SetNotes(n Notes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notes = n
}
