//go:build cgo

package ibverbs

import "testing"

func TestWindowsAreChosenByCapability(t *testing.T) {
	const type1, type2A, type2B = 1 << 17, 1 << 23, 1 << 24
	for flags, want := range map[uint32]bool{
		0:                        false,
		type1:                    false,
		^uint32(type2A | type2B): false,
		type1 | type2A:           true,
		type1 | type2B:           true,
	} {
		if got := hasWindows(flags); got != want {
			t.Errorf("with flags %#x: %v", flags, got)
		}
	}
}

func TestTermsOfEveryRelease(t *testing.T) {
	for private, want := range map[string]terms{
		"":                         {},
		"\x00\x00\x00\x00\x00\x00": {},       // the request of release 1
		"mtu\x03\x00\x00":          {mtu: 3}, // and its answer
		"mtu":                      {},
		"other\x05\x01":            {},
		"mtu\x05\x01\x07":          {mtu: 5, relaxed: true},
	} {
		if got := parseTerms([]byte(private)); got != want {
			t.Errorf("%q reads as %+v", private, got)
		}
	}
	if got := string(terms{mtu: 5, relaxed: true}.encode()); got != "mtu\x05\x01" {
		t.Errorf("the terms are written as %q", got)
	}
}
