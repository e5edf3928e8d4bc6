package sim

import "testing"

// BenchmarkSchedules is for profiles. Give it a fixed count, as in -benchtime 500x.
func BenchmarkSchedules(b *testing.B) {
	b.ReportAllocs()
	for seed := uint64(1); b.Loop(); seed++ {
		if _, err := Run(seed); err != nil {
			b.Fatalf("seed %d: %v", seed, err)
		}
	}
}
