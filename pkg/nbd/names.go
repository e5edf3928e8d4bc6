package nbd

import (
	"maps"
	"slices"
)

// RequireNames keeps the empty name from reaching the server's only export, for good. It is
// for an address at which a client that reconnects could otherwise come upon another export.
func (s *Server) RequireNames() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.namesOnly = true
}

// lookup returns the export that a client means by name, or nil.
func (s *Server) lookup(name string) *Export {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.exports[name]; e != nil || name != "" || s.namesOnly {
		return e
	}
	var only *Export
	for _, e := range s.exports {
		if e.config.NamedOnly {
			continue
		}
		if only != nil {
			return nil
		}
		only = e
	}
	return only
}

func (s *Server) names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.exports))
}
