//go:build guest

package rdma

import (
	"os/exec"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only bounds a test that has already failed.
const patience = 60 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, ready func() bool) {
	t.Helper()
	for start := time.Now(); !ready(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func guestRun(t testing.TB, name string, args ...string) {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", name, args, err, out)
	}
}

// impair cuts or narrows a path of the fabric until heal is called or the test ends.
func impair(t testing.TB, how, path string) (heal func()) {
	guestRun(t, "fabric", how, path)
	heal = sync.OnceFunc(func() { guestRun(t, "fabric", "heal", path) })
	t.Cleanup(heal)
	return heal
}
