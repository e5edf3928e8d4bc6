package limit

import "time"

// Burst is the time for which unused allowance is saved up.
const Burst = 100 * time.Millisecond

// meter is a token bucket that is kept as a time. Each unit costs a part of a second, and
// may pass once the clock has reached the end of what has been spent.
type meter struct {
	rate      int64 // units a second, or 0 for no limit
	saves     time.Duration
	spentUpTo time.Time
}

// newMeter returns a full bucket. It holds at least one unit.
func newMeter(rate int64) meter {
	m := meter{rate: rate}
	m.saves = max(Burst, m.cost(1))
	return m
}

func (m *meter) cost(units int64) time.Duration {
	if m.rate == 0 {
		return 0
	}
	return time.Duration(float64(units) * float64(time.Second) / float64(m.rate))
}

// spend returns when so many units may pass. More than the bucket holds wait for the rest.
func (m *meter) spend(now time.Time, units int64) (due time.Time) {
	start := later(m.spentUpTo, now.Add(-m.saves))
	m.spentUpTo = start.Add(m.cost(units))
	return m.spentUpTo
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
