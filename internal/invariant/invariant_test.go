package invariant

import (
	"errors"
	"strings"
	"testing"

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

type strict struct{ sched.Runtime }

func (strict) PanicsAreFatal() {}

func TestAStrictRuntimeCatchesNothing(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("the panic was caught")
		}
	}()
	_ = checkOn(strict{}, false)
}
