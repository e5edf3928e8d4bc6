package gateway

import (
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestSummaryNamesThePoolAndItsStateOnce(t *testing.T) {
	for _, c := range []struct {
		state        rmr.State
		reason, want string
	}{
		{rmr.Waiting, "", "pool vol: waiting"},
		{rmr.Waiting, "no member has answered", "pool vol: waiting: no member has answered"},
		{rmr.Waiting, "waiting for member 2: writes need 2 copies", "pool vol: waiting for member 2: writes need 2 copies"},
		{rmr.Fenced, "pool vol: fenced: a gateway on b has taken over", "pool vol: fenced: a gateway on b has taken over"},
		{rmr.Failed, "pool vol: held by another gateway", "pool vol: failed: held by another gateway"},
	} {
		s := Status{Status: rmr.Status{Pool: "vol", State: c.state, Reason: c.reason}}
		if got := s.Summary(); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
