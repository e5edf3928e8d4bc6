// Simulate plays schedules of the replication simulator, and exits with 1 at the
// first that fails.
package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim"
)

var (
	first     = flag.Uint64("seed", 1, "the first seed")
	n         = flag.Uint64("n", 1000, "the number of schedules")
	workers   = flag.Int("workers", runtime.NumCPU(), "the number of schedules that run at once")
	history   = flag.Bool("history", false, "print the history of the first seed, and play no other")
	quiet     = flag.Bool("quiet", false, "leave out the history of a failure")
	safety    = flag.Bool("safety", false, "fail only for a broken promise, not for a pool that is stuck")
	snapshots = flag.Bool("snapshots", false, "play only those of the seeds that draw snapshots")
	hosts     = flag.Bool("hosts", false, "play only those of the seeds that draw several compute hosts")
	keepGoing = flag.Bool("keep-going", false, "list all the seeds that fail, without their histories")
)

func main() {
	flag.Parse()
	if *history {
		printHistory()
		return
	}
	// A schedule leaves megabytes of garbage and keeps little, so rare collections are cheapest.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(int64(*workers+1) * 128 << 20)
	start := time.Now()
	r := results{total: sim.Tally{}}
	var next atomic.Uint64
	var wg sync.WaitGroup
	for range *workers {
		wg.Go(func() {
			for i := next.Add(1) - 1; i < *n; i = next.Add(1) - 1 {
				r.play(*first + i)
			}
		})
	}
	wg.Wait()
	for _, name := range slices.Sorted(maps.Keys(r.total)) {
		fmt.Printf("%12d  %s\n", r.total[name], name)
	}
	if r.failures > 0 {
		fmt.Printf("%d of %d schedules from seed %d failed\n", r.failures, *n, *first)
		os.Exit(1)
	}
	fmt.Printf("%d schedules from seed %d passed in %v\n", *n, *first, time.Since(start).Round(time.Second))
}

func printHistory() {
	text, err := sim.History(*first)
	fmt.Print(text)
	if err != nil {
		printFailure(*first, err)
		os.Exit(1)
	}
}

func printFailure(seed uint64, err error) { fmt.Printf("seed %d FAILED: %v\n", seed, err) }

// results sums up the schedules that have been played.
type results struct {
	mu       sync.Mutex
	total    sim.Tally
	failures int
}

func (r *results) play(seed uint64) {
	if *snapshots && !sim.HasSnapshots(seed) || *hosts && !sim.HasSeveralHosts(seed) {
		return
	}
	tally, err := sim.Run(seed)
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, count := range tally {
		r.total[name] += count
	}
	if err == nil || *safety && errors.Is(err, sim.ErrStuck) {
		return
	}
	r.failures++
	if !*quiet && !*keepGoing {
		text, _ := sim.History(seed) // it fails in the same way
		fmt.Print(text)
	}
	printFailure(seed, err)
	if !*keepGoing {
		os.Exit(1)
	}
}
