package check

import (
	"context"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

type fixedSurveyor rmr.Status

func (s fixedSurveyor) Survey(context.Context, string, [][]rtrs.Addr) (rmr.Status, error) {
	return rmr.Status(s), nil
}

// The tests in tests/e2e cover pools whose gateway runs.
func TestSafeToStopWhileTheGatewayIsAway(t *testing.T) {
	for name, test := range map[string]struct {
		witness rmr.MemberState
		blocks  bool
		want    string
	}{
		"all members are up":  {rmr.MemberNormal, false, "its gateway is away"},
		"the witness is down": {rmr.MemberReconnecting, true, "it needs this node while member 3"},
	} {
		t.Run(name, func(t *testing.T) {
			own := rmr.ID{1}
			pool := fixedSurveyor{Pool: "vol", Assignees: []string{"host"}, Copies: 2, MinCopies: 1, Members: []rmr.MemberStatus{
				{ID: 1, State: rmr.MemberNormal, Store: own},
				{ID: 2, State: rmr.MemberNormal},
				{ID: 3, State: test.witness, Witness: true},
			}}
			store := stord.Store{Info: node.Info{Pool: "vol", State: "complete", StoreID: own.String()}}
			got := SafeToStop.Run(t.Context(), pool, []stord.Store{store})
			if len(got) != 1 || got[0].Blocks != test.blocks || !strings.Contains(got[0].Text, test.want) {
				t.Errorf("got %#v, want %q with Blocks = %v", got, test.want, test.blocks)
			}
		})
	}
}

func TestAnUnavailableStoreIsNotReadyButSafeToStop(t *testing.T) {
	stores := []stord.Store{{Info: node.Info{Pool: "vol", State: stord.Unavailable, Problem: "the disk is missing"}}}
	if got := Ready.Run(t.Context(), nil, stores); len(got) != 1 || !got[0].Blocks || !strings.Contains(got[0].Text, "the disk is missing") {
		t.Errorf("ready: got %#v", got)
	}
	if got := SafeToStop.Run(t.Context(), nil, stores); len(got) != 0 {
		t.Errorf("safe to stop: got %#v", got)
	}
}
