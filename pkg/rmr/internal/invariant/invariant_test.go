package invariant

import (
	"errors"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simrt"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

func checkOn(rt sched.Runtime, ok bool) (caught *Failure) {
	defer Catch(rt, func(f *Failure) { caught = f })
	Check(ok, "water is wet")
	return nil
}

func TestABrokenInvariantIsCaughtWithItsClaimAndPlace(t *testing.T) {
	rt := sched.OrSystem(nil)
	if f := checkOn(rt, true); f != nil {
		t.Fatal(f)
	}
	f := checkOn(rt, false)
	if f == nil || !errors.Is(f, ErrBroken) || !strings.Contains(f.Error(), "water is wet") || !strings.Contains(f.Stack, "checkOn") {
		t.Fatalf("got %+v", f)
	}
}

func TestABrokenInvariantFailsASimulatedRun(t *testing.T) {
	rt := simrt.New(1)
	if err := rt.Run(func() { _ = checkOn(rt, false) }); !errors.Is(err, simrt.ErrPanic) {
		t.Fatalf("got %v", err)
	}
}
