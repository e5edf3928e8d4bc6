package node

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/rmr-nbd/rmr/internal/gateway"
)

func TestAnOperationOutlivesItsCallAndKeepsOthersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperations()
		var steps []string
		slow := func(name string) work {
			return func(ctx context.Context) error {
				check(t, sleep(ctx, time.Minute))
				steps = append(steps, name)
				return nil
			}
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantRefusal(t, o.do(impatient, "vol", slow("first")), codes.Aborted, "under way")
		wantRefusal(t, o.do(impatient, "vol", slow("never")), codes.Aborted, "under way")
		began := time.Now()
		check(t, o.do(t.Context(), "other", func(context.Context) error { return nil }))
		if waited := time.Since(began); waited > 0 {
			t.Errorf("another volume has waited for %v", waited)
		}
		check(t, o.do(t.Context(), "vol", slow("second")))
		if got := strings.Join(steps, " "); got != "first second" || time.Since(began) <= time.Minute {
			t.Errorf("after %v: %s", time.Since(began), got)
		}
	})
}

func TestWhatCancelsAnOperation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperations()
		stuck := func(ctx context.Context) error { return sleep(ctx, time.Hour) }
		results := make(chan error)
		begin := func(do func(context.Context, string, work) error) {
			go func() { results <- do(t.Context(), "vol", stuck) }()
			synctest.Wait()
		}
		expect := func(want error) {
			t.Helper()
			if err := <-results; !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		begin(o.do)
		begin(o.doUrgently)
		expect(errDisplaced)
		begin(o.doUrgently)
		expect(nil)
		synctest.Wait()
		o.close()
		expect(gateway.ErrStopping)
		begin(o.do)
		expect(gateway.ErrStopping)
	})
}

func TestAPanicFailsOnlyItsOperation(t *testing.T) {
	err := newOperations().do(t.Context(), "vol", func(context.Context) error { panic("planted") })
	if err == nil || !strings.Contains(err.Error(), "planted") {
		t.Errorf("got %v", err)
	}
}
