//go:build guest

package guest

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/bank"
)

// Under RMR_SOAK=1 this runs for RMR_SOAK_TIME, by default 15 minutes. Otherwise one fault of each kind is enough.
func TestGuestSQLite(t *testing.T) {
	var length time.Duration
	if soak {
		var err error
		length, err = time.ParseDuration(cmp.Or(os.Getenv("RMR_SOAK_TIME"), "15m"))
		must(t, err)
	}
	c := newCluster(t, overTwoPaths, "512M", "--device", "auto")
	mountExt4(t)
	banks := []database{openBank(t, "wal"), openBank(t, "delete")}
	advance := func() {
		for _, b := range banks {
			b.advance(t)
		}
	}
	faults := []struct {
		name    string
		inflict func(round int)
	}{
		{"member killed", func(round int) {
			i := round % len(c.stords)
			c.stords[i].kill(t)
			advance()
			c.startStord(t, i)
		}},
		{"path cut", func(round int) {
			sh(t, "fabric cut %d", round%2)
			awaitPath(t, round%2, false)
			advance()
			sh(t, "fabric heal %d", round%2)
		}},
		{"gateway killed", func(int) {
			c.gateway.kill(t)
			c.startGateway(t)
		}},
	}

	advance()
	longest := make([]time.Duration, len(faults))
	rounds := 0
	for began := time.Now(); rounds == 0 || time.Since(began) < length; rounds++ {
		for i, fault := range faults {
			fault.inflict(rounds)
			advance()
			awaitHealthy(t)
			awaitPath(t, 0, true)
			awaitPath(t, 1, true)
			for _, b := range banks {
				longest[i] = max(longest[i], b.TakeLongest())
			}
		}
	}
	for i, fault := range faults {
		t.Logf("longest transaction, %s (%d times): %v", fault.name, rounds, longest[i].Round(10*time.Millisecond))
	}

	for _, b := range banks {
		must(t, b.Close())
	}
	sh(t, "umount %s; mount %s %[1]s", mountPoint, poolDevice)
	for _, b := range banks {
		b.audit(t)
	}
	t.Log(sh(t, "rmr-nbd scrub vol 2>/dev/null"))
	c.finish(t)
}

// database is one on the mount, which a teller keeps busy.
type database struct {
	*bank.Teller
	path string
}

func openBank(t *testing.T, journal string) database {
	path := fmt.Sprintf("%s/%s.db", mountPoint, journal)
	must(t, bank.Create(path, journal))
	teller := bank.Open(path, 0)
	t.Cleanup(teller.Stop)
	return database{teller, path}
}

func (b database) advance(t *testing.T) {
	t.Helper()
	before := b.Committed()
	eventually(t, "transactions go on", func() bool {
		must(t, b.Err())
		return b.Committed() >= before+10
	})
}

func (b database) audit(t *testing.T) {
	t.Helper()
	auditCopy(t, b.path, b.Committed(), b.Committed())
	t.Logf("%s: %d transactions", b.path, b.Committed())
}

// auditCopy demands a sound database, whose last transfer lies in a range.
func auditCopy(t *testing.T, path string, least, most int64) {
	t.Helper()
	if _, err := bank.Audit(path, least, most); err != nil {
		t.Error(err)
	}
}
