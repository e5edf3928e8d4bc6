package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	relayedWork   = Method[time.Duration, int32]("work")
	relayedRepeat = Method[int, string]("repeat")
	relayedSecret = Method[string, None]("secret")
)

// distantDaemon counts what its handlers do.
type distantDaemon struct {
	*RelayServer
	started, cancelled, secrets atomic.Int32
}

func newDistantDaemon() *distantDaemon {
	d := new(distantDaemon)
	mux := new(Mux)
	relayedWork.Handle(mux, func(ctx context.Context, length time.Duration, progress Progress) (int32, error) {
		n := d.started.Add(1)
		progress(1, 2)
		select {
		case <-ctx.Done():
			d.cancelled.Add(1)
		case <-time.After(length):
			progress(2, 2)
		}
		return n, ctx.Err()
	})
	relayedRepeat.Handle(mux, func(_ context.Context, n int, _ Progress) (string, error) {
		return strings.Repeat("x", min(max(n, 0), maxRelayedReply)), nil
	})
	relayedSecret.Handle(mux, func(context.Context, string, Progress) (None, error) {
		d.secrets.Add(1)
		return None{}, nil
	})
	d.RelayServer = NewRelayServer(mux, func(method, from string) error {
		if method == string(relayedSecret) {
			return fmt.Errorf("not for %s", from)
		}
		return nil
	})
	return d
}

func (d *distantDaemon) carry(_ context.Context, message []byte) ([]byte, error) {
	return d.Answer(message)
}

func (d *distantDaemon) expectIdle(t *testing.T) {
	t.Helper()
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held != 0 || len(d.calls) != 0 {
		t.Fatalf("the server still holds %d calls, and %d tickets", d.held, len(d.calls))
	}
}

func expectText(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
}

func TestRelayedCallRunsOnceWhicheverMessageIsLost(t *testing.T) {
	for lost := range 8 {
		for _, arrives := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				d := newDistantDaemon()
				sent := 0
				s := Relayed(func(ctx context.Context, message []byte) ([]byte, error) {
					sent++
					if sent != lost {
						return d.carry(ctx, message)
					}
					if arrives {
						_, _ = d.carry(ctx, message)
					}
					return nil, ErrWentAway
				}, "")
				var seen []int64
				n, err := relayedWork.Call(t.Context(), s, 700*time.Millisecond, func(done, _ int64) { seen = append(seen, done) })
				if err != nil || n != 1 || d.started.Load() != 1 || !slices.Equal(slices.Compact(seen), []int64{1, 2}) {
					t.Fatalf("message %d lost: run %d of %d, progress %v, error %v", lost, n, d.started.Load(), seen, err)
				}
				time.Sleep(relayLease)
				d.expectIdle(t)
			})
		}
	}
}

func TestRelayedCallIsNotRepeatedByTheNextDaemon(t *testing.T) {
	for name, next := range map[string]func(*distantDaemon) Carrier{
		"successor": func(d *distantDaemon) Carrier { return d.carry },
		"nobody": func(*distantDaemon) Carrier {
			return func(context.Context, []byte) ([]byte, error) { return nil, ErrNotRunning }
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			first, second := newDistantDaemon(), newDistantDaemon()
			s := Relayed(func(ctx context.Context, message []byte) ([]byte, error) {
				if first.started.Load() == 0 {
					return first.carry(ctx, message)
				}
				return next(second)(ctx, message)
			}, "")
			_, err := relayedWork.Call(t.Context(), s, time.Hour, nil)
			expectText(t, err, "the outcome is unknown")
			if !errors.Is(err, ErrWentAway) || errors.Is(err, ErrNotRunning) || !s.Used() || second.started.Load() != 0 {
				t.Fatalf("%s: %d calls, and the error %v", name, second.started.Load(), err)
			}

			// To the first daemon, the caller has vanished.
			time.Sleep(relayLease)
			first.expectIdle(t)
			if first.cancelled.Load() != 1 {
				t.Fatal("the call has outlived its lease")
			}
		})
	}
}

func TestRelayedCallsAreBoundedAndEndWithTheirCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDistantDaemon()
		ctx, interrupt := context.WithCancel(t.Context())
		carry := func(ctx context.Context, message []byte) ([]byte, error) {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			return d.Answer(message)
		}
		for range maxRelayedCalls {
			go func() { _, _ = relayedWork.Call(ctx, Relayed(carry, ""), time.Hour, nil) }()
		}
		time.Sleep(3 * relayLease)
		late := Relayed(carry, "")
		_, err := relayedWork.Call(ctx, late, 0, nil)
		expectText(t, err, "busy with 12 commands")
		if late.Used() || d.started.Load() != maxRelayedCalls || d.cancelled.Load() != 0 {
			t.Fatalf("%d calls have started, and %d were cancelled", d.started.Load(), d.cancelled.Load())
		}
		interrupt()
		time.Sleep(2 * relayWait)
		d.expectIdle(t)
	})
}

func TestRelayedRefusalsAndSizes(t *testing.T) {
	d := newDistantDaemon()
	s := Relayed(d.carry, "stranger")
	_, err := relayedSecret.Call(t.Context(), s, "", nil)
	expectText(t, err, "not for stranger")
	_, err = Method[None, None]("later").Call(t.Context(), s, None{}, nil)
	expectText(t, err, ErrUnknownMethod.Error())
	_, err = relayedSecret.Call(t.Context(), s, strings.Repeat("x", maxRelayedRequest), nil)
	expectText(t, err, "cannot be relayed")
	_, err = d.Answer(make([]byte, maxRelayedRequest+1))
	expectText(t, err, "the limit is 16384")
	_, err = relayedRepeat.Call(t.Context(), s, maxRelayedReply, nil)
	expectText(t, err, "its answer is longer")

	const length = 5*relayPiece + 1
	long, err := relayedRepeat.Call(t.Context(), s, length, nil)
	if err != nil || long != strings.Repeat("x", length) {
		t.Fatalf("an answer of %d bytes, and the error %v", len(long), err)
	}
}

// FuzzRelayedSteps sends lines to a server. In each, TICKET stands for a ticket that it has issued.
func FuzzRelayedSteps(f *testing.F) {
	for _, c := range []string{`"work","request":1`, `"repeat","request":40000`, `"secret","request":"x"`, `"SECRET"`} {
		run := `{"step":"run","ticket":"TICKET","call":{"method":` + c + `}`
		f.Add(run + "}\n" + run + `,"offset":33000}` + "\n" + `{"step":"close","ticket":"TICKET"}` + "\n" + run + `,"offset":-1}`)
	}
	f.Add(strings.Repeat(`{"step":"open"}`+"\n", 2*maxRelayedCalls) + `{"step":"run","ticket":"TICKET"}`)
	f.Fuzz(func(t *testing.T, lines string) {
		synctest.Test(t, func(t *testing.T) {
			d := newDistantDaemon()
			first, _ := d.open()
			for line := range strings.Lines(lines) {
				answer, err := d.Answer([]byte(strings.ReplaceAll(line, "TICKET", first.Ticket)))
				if err == nil && (!json.Valid(answer) || len(answer) > 2*relayPiece) {
					t.Fatalf("the answer %.200q has %d bytes", answer, len(answer))
				}
			}
			time.Sleep(relayLease)
			d.expectIdle(t)
			if d.started.Load() > 1 || d.secrets.Load() > 0 {
				t.Fatalf("one ticket has started %d calls, and %d that are refused", d.started.Load(), d.secrets.Load())
			}
		})
	})
}
