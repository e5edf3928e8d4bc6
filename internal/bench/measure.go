package main

import (
	"cmp"
	"slices"
	"time"
)

type sample struct {
	iops, requests  float64
	p99             time.Duration
	cpu             time.Duration // of all daemons, for each I/O
	largest, memory int64         // peak bytes of the largest daemon, and of all
}

// result is the median of some samples, but for memory, where it is the peak.
type result struct {
	sample
	spread float64   // from the least to the most IOPS, over the median
	rounds []float64 // the IOPS of each
}

// median is the lower one of an even number.
func median[V cmp.Ordered](values []V) V {
	return slices.Sorted(slices.Values(values))[(len(values)-1)/2]
}

func column[V any](samples []sample, field func(sample) V) (values []V) {
	for _, s := range samples {
		values = append(values, field(s))
	}
	return values
}

func summarise(samples []sample) result {
	iops := column(samples, func(s sample) float64 { return s.iops })
	return result{sample{
		iops:    median(iops),
		p99:     median(column(samples, func(s sample) time.Duration { return s.p99 })),
		cpu:     median(column(samples, func(s sample) time.Duration { return s.cpu })),
		largest: slices.Max(column(samples, func(s sample) int64 { return s.largest })),
		memory:  slices.Max(column(samples, func(s sample) int64 { return s.memory })),
	}, (slices.Max(iops) - slices.Min(iops)) / median(iops), iops}
}

// ratiosTo divides the IOPS of each round by another system's in that round, and sorts the ratios.
func (r result) ratiosTo(other result) (ratios []float64) {
	for round := range r.rounds {
		ratios = append(ratios, r.rounds[round]/other.rounds[round])
	}
	slices.Sort(ratios)
	return ratios
}

// times is the median of those ratios. A change in the machine's speed disturbs it less than
// it does the ratio of the medians.
func (r result) times(other result) float64 {
	ratios := r.ratiosTo(other)
	last := len(ratios) - 1
	return (ratios[last/2] + ratios[(last+1)/2]) / 2
}

// results holds a figure for each row and system, by their names.
type results map[[2]string]result

func (all results) of(r row, s *system) result { return all[[2]string{r.name, s.name}] }

// compare runs the systems in turn on each row, so that a change in the
// machine's speed hits them alike. Each round starts with another system.
func (b *bench) compare(rows []row, systems ...*system) results {
	return b.compareJobs(rows, b.timed, systems...)
}

// compareJobs has finish add to each row's job.
func (b *bench) compareJobs(rows []row, finish func(job []string) []string, systems ...*system) results {
	samples := map[[2]string][]sample{}
	for round := range b.rounds {
		for _, r := range rows {
			for i := range systems {
				s := systems[(i+round)%len(systems)]
				if s.beforeRun != nil {
					s.beforeRun()
				}
				s.writeBack()
				if s.cached {
					s.warmCache()
				}
				m := s.run(finish(r.job))
				key := [2]string{r.name, s.name}
				samples[key] = append(samples[key], m)
				if b.verbose {
					b.Logf("round %d, %s, %s: %s IOPS", round+1, r.title, s.name, count(m.iops))
				}
			}
		}
	}
	all := results{}
	for key, list := range samples {
		all[key] = summarise(list)
	}
	return all
}
