package rtrs

import (
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
)

func firstConn(s *Session) *tcp.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.paths[0].conns[0].wire.(*tcp.Conn)
}

func TestFramesAreSealedOnlyIfBothEndsCan(t *testing.T) {
	for _, seals := range []bool{true, false} {
		s, server := rawServerOf(t, peerKind{keys: testKeys(t), seals: seals}, SessionConfig{})
		if client := firstConn(s); client.Sealed() != seals || server.Sealed() != seals {
			t.Errorf("with a server that seals (%v), the client seals (%v) and the server does (%v)", seals, client.Sealed(), server.Sealed())
		}
	}
}
