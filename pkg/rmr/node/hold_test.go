package node

import (
	"testing"
	"time"
)

func TestAnInstallThatAReleaseOvertakesHoldsNothing(t *testing.T) {
	const gateway = 7
	now := time.Now()
	for _, hadHeld := range []bool{false, true} {
		var h holder
		if hadHeld {
			h.noteInstall(gateway, nil, now)
		}
		h.release(gateway)
		h.noteInstall(gateway, nil, now)
		if h.gateway != 0 {
			t.Errorf("having held it (%t), a gateway that has let go holds the witness", hadHeld)
		}
		h.notePoll(gateway, nil, now)
		if h.gateway != gateway {
			t.Errorf("having held it (%t), a gateway that has come back does not hold the witness", hadHeld)
		}
	}
}
