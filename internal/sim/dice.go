package sim

import "time"

func (w *world) chance(p float64) bool { return w.rng.Float64() < p }

// span draws a time up to limit, as likely in each order of magnitude down to a thousandth of it.
func (w *world) span(limit time.Duration) time.Duration {
	top := limit >> w.rng.IntN(10)
	return top/2 + time.Duration(w.rng.Int64N(int64(top/2)+1))
}

func pick[T any](w *world, from ...T) T { return from[w.rng.IntN(len(from))] }
