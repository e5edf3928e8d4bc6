package node

import (
	"bytes"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// blockOf returns a block that is full of a letter, or nil for none.
func blockOf(letter string) []byte {
	if letter == "" {
		return nil
	}
	return bytes.Repeat([]byte(letter), store.SumBlock)
}

// heard builds evidence about one block from a word for each peer. "silent" and "old" do not
// answer. Any other is a letter for the bytes, a colon and a verdict. A peer is complete
// unless its word starts with "~". All expect the sum of "s".
func heard(t *testing.T, words string) *evidence {
	verdicts := map[string]wire.Verdict{"good": wire.Good, "bad": wire.Bad, "unchecked": wire.Unchecked, "missing": wire.Missing}
	e := new(evidence)
	for i, word := range strings.Fields(words) {
		id := i + 2
		e.asked |= wire.One(id)
		word, syncing := strings.CutPrefix(word, "~")
		if !syncing {
			e.complete |= wire.One(id)
		}
		if word == "old" {
			e.tooOld |= wire.One(id)
		}
		letter, verdict, answers := strings.Cut(word, ":")
		if !answers {
			continue
		}
		var err error
		e.copies[id], err = wire.ParseBlocks(wire.AppendVerdict(blockOf(letter), verdicts[verdict], store.SumOf(blockOf("s"))), store.SumBlock)
		if err != nil {
			t.Fatal(err)
		}
		e.answered |= wire.One(id)
	}
	return e
}

func TestVote(t *testing.T) {
	// The source's entry is always that of "s", which its own block fails.
	const sure, stale = false, true
	for _, tc := range []struct {
		name, own  string
		state      store.SumState
		stale      bool
		alternates string
		want       string
	}{
		{"an alternate that passes bears it out", "a", store.Summed, stale, "s:good a:good", "a"},
		{"but not against a sum that is right", "a", store.Summed, sure, "a:good s:unchecked", "s"},
		{"nor if it is known to be bad", "a", store.Bad, stale, "a:good s:unchecked", "s"},
		{"the expected bytes, whatever their verdict", "a", store.Summed, sure, "b:good s:bad", "s"},
		{"a stale sum does not vouch for a bad copy", "a", store.Summed, stale, "s:bad", "a"},
		{"but for one that may be good", "a", store.Summed, stale, "b:good s:unchecked", "s"},
		{"a lost sum expects nothing", "a", store.Unknown, stale, "s:unchecked b:good", "b"},
		{"one that passes beats two that agree", "a", store.Summed, stale, "a:unchecked b:good", "b"},
		{"it does where the sum is right too", "a", store.Summed, sure, "b:good", "b"},
		{"agreement cannot overrule a sum that is right", "a", store.Summed, sure, "a:unchecked a:unchecked", ""},
		{"the source and an alternate agree", "a", store.Summed, stale, "b:unchecked a:unchecked", "a"},
		{"a tie of two pairs goes to the source", "a", store.Summed, stale, "b:unchecked b:unchecked a:unchecked", "a"},
		{"two alternates agree", "a", store.Summed, stale, "b:unchecked b:unchecked", "b"},
		{"a bad copy agrees with no alternate", "a", store.Summed, stale, "b:bad b:unchecked", "a"},
		{"nor with the source", "a", store.Summed, stale, "a:bad b:unchecked b:unchecked", "b"},
		{"all differ", "a", store.Summed, stale, "b:unchecked c:unchecked", "a"},
		{"a bad block is not excused", "a", store.Bad, stale, "a:unchecked b:unchecked", ""},
		{"what was not read is no copy", "a", store.Bad, sure, "s:missing", ""},
		{"an unreadable block takes one that passes", "", store.Summed, stale, "b:good", "b"},
		{"but not one that nothing supports", "", store.Summed, stale, "b:unchecked", ""},
		{"silence decides nothing", "a", store.Summed, stale, "silent old", ""},
		{"nor does having no alternate", "a", store.Summed, stale, "", ""},
	} {
		entry := store.SumEntry{Sum: store.SumOf(blockOf("s")), State: tc.state}
		if got := heard(t, tc.alternates).vote(0, blockOf(tc.own), entry, tc.stale); !bytes.Equal(got, blockOf(tc.want)) {
			t.Errorf("%s: got %.1q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestBearsOut(t *testing.T) {
	for peers, want := range map[string]bool{
		"":                true,
		"a:good":          true,
		"a:unchecked":     true,
		"b:good a:good":   true,
		"silent a:good":   true,
		"b:missing":       true,
		"a:bad":           false,
		"~b:good ~silent": true,
		"b:good":          false,
		"b:unchecked":     false,
		"a:bad b:good":    false,
		"~a:good b:good":  false,
		"a:missing old":   false,
		"b:bad silent":    false,
	} {
		if got := heard(t, peers).bearsOut(0, blockOf("a")); got != want {
			t.Errorf("with the peers %q: got %v", peers, got)
		}
	}
	if !heard(t, "b:bad").bearsOut(0, blockOf("s")) {
		t.Error("the bytes that a peer's bad block should have are not believed")
	}
}

func TestConfirmsBad(t *testing.T) {
	for peers, want := range map[string]bool{
		"":                  true,
		"a:bad b:bad":       true,
		"a:bad ~b:good":     true,
		"a:bad ~old":        true,
		"a:bad b:good":      false,
		"a:bad a:unchecked": false,
		"a:missing":         false,
		"a:bad silent":      false,
		"a:bad ~silent":     false,
		"a:bad old":         false,
	} {
		if got := heard(t, peers).confirmsBad(0); got != want {
			t.Errorf("with the peers %q: got %v", peers, got)
		}
	}
}
