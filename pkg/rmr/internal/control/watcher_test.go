package control

import (
	"testing"
	"time"
)

func TestPollsAreFastOnlyNearTheEndOfAResync(t *testing.T) {
	const period, ms = 512 * time.Millisecond, time.Millisecond
	for _, tc := range []struct {
		name          string
		last          time.Duration
		before, dirty int64
		want          time.Duration
	}{
		{"just joined", 2 * ms, 100, 100, 4 * ms},
		{"paused", period, 100, 100, period},
		{"far from the end", period, 1000, 990, period},
		{"near the end", period, 150, 50, period / 4},
		{"at the end", period, 100, 0, period / 16},
	} {
		if got := nextPoll(tc.last, period, tc.before, tc.dirty); got != tc.want {
			t.Errorf("%s: %v, want %v", tc.name, got, tc.want)
		}
	}
}
