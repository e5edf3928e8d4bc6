package placement

import (
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestChoose(t *testing.T) {
	var nodes []rmr.NodeStatus
	for i, zone := range []string{"x", "x", "y", "y", "z"} {
		nodes = append(nodes, rmr.NodeStatus{Address: string(rune('a' + i)), State: rmr.NodeUp, Zone: zone, FreeBytes: int64(50 - 10*i), MaxStores: 1})
	}
	for name, test := range map[string]struct {
		request Request
		nodes   int
		want    string // the members, the witness after a plus, and the warnings
	}{
		"most room, in two zones":   {Request{Copies: 2}, 5, "ac"},
		"a witness in a third zone": {Request{Copies: 2, Size: 20, Witness: NeedsWitness}, 5, "ac+e"},
		"a witness beside a member": {Request{Copies: 2, Witness: WitnessIfPossible}, 3, "ac+b"},
		"no node for a witness":     {Request{Copies: 2, Witness: WitnessIfPossible}, 2, "ab, zone x, no witness"},
		"no witness for three":      {Request{Copies: 3, Witness: WitnessIfPossible}, 5, "ace"},
		"near":                      {Request{Copies: 2, Size: 10, Near: "z"}, 5, "ae"},
		"near, with a witness":      {Request{Copies: 2, Near: "z", Witness: NeedsWitness}, 5, "ae+c"},
		"near, but without room":    {Request{Copies: 2, Size: 11, Near: "z"}, 5, "ac"},
		"near no node":              {Request{Copies: 1, Near: "w"}, 5, "a"},
	} {
		test.request.Pool = "vol"
		choice, err := test.request.Choose(nodes[:test.nodes])
		got := ""
		for _, paths := range choice.Members {
			got += paths[0].Host
		}
		if choice.Witness != nil {
			got += "+" + choice.Witness[0].Host
		}
		for _, f := range choice.Findings {
			got += ", " + f.Subject
		}
		if err != nil || got != test.want {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, test.want)
		}
	}
	_, err := Request{Pool: "vol", Copies: 2, Witness: NeedsWitness}.Choose(nodes[:2])
	if err == nil || !strings.Contains(err.Error(), "a third node") {
		t.Errorf("a witness without a node: %v", err)
	}
}
