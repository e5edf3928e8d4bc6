package wire

import (
	"errors"
	"testing"
)

func TestRelayMessagesPastTheLimitsAreRefused(t *testing.T) {
	long := make([]byte, MaxRelay+1)
	for _, m := range []Message{&Relay{Data: long}, &Collected{Data: long}, &Answer{Data: long}, &Answer{Outcome: Declined + 1}} {
		if err := Decode(Encode(m), blank(m)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", nameOf(m), err)
		}
	}
}
