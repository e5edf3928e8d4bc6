//go:build guest

package rtrs

import "testing"

func TestGuestRDMAWithAReadOnlyKey(t *testing.T) {
	cfg := patient
	cfg.Keys = testKeys(t)
	port := serveBothKinds(t, cfg, Limits{}, Addr{}).Addrs()[0].Port
	cfg.Keys = cfg.Keys.deriveReadOnly()
	s := fabricDial(t, newTestEndpoint(t, cfg), rdmaPath0, port, SessionConfig{QueueDepth: 1, ControlDepth: 1})
	must(t, s.Err())
	wantKind(t, s, "read-only")
}
