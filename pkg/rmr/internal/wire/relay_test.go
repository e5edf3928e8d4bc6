package wire

import (
	"encoding/hex"
	"errors"
	"reflect"
	"testing"
)

var relayMessages = []Message{
	&Relay{Data: []byte("ask")},
	&Collected{Number: 3, Store: ID{1}, Gateway: 5, Data: []byte("ask")},
	&Answer{Number: 3, Outcome: Failed, Data: []byte("no")},
	&Grant{Gateway: 5, Can: Relays},
	&Join{Gateway: 5, Can: Relays},
}

func TestRelayMessagesKeepTheirEncoding(t *testing.T) {
	recorded := []string{
		"0361736b",
		"0301000000000000000000000000000000050361736b00",
		"0302026e6f",
		"0500e101060572656c6179",
		"05000000000000e101060572656c6179",
	}
	for i, want := range relayMessages {
		if now := hex.EncodeToString(Encode(want)); now != recorded[i] {
			t.Errorf("%s is now encoded as %s", nameOf(want), now)
		}
		got := blank(want)
		if err := Decode(Encode(want), got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("decoded %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestRelayMessagesPastTheLimitsAreRefused(t *testing.T) {
	long := make([]byte, MaxRelay+1)
	for _, m := range []Message{&Relay{Data: long}, &Collected{Data: long}, &Answer{Data: long}, &Answer{Outcome: Declined + 1}} {
		if err := Decode(Encode(m), blank(m)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", nameOf(m), err)
		}
	}
}
