package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// allocRequests is so many because reading the count blurs it by some thousands.
const allocRequests int64 = 1 << 20

var mallocsLine = regexp.MustCompile(`(?m)^go_memstats_mallocs_total (\S+)`)

// mallocs reads how many objects a daemon has allocated, from its metrics.
func (s *system) mallocs(p *rig.Process) (n float64) {
	answer, err := http.Get("http://" + p.Await(`"address":"([^"]+)".*"serving /metrics`)[1] + "/metrics")
	s.host.Must(err)
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	s.host.Must(err)
	match := mallocsLine.FindSubmatch(text)
	if match == nil {
		s.host.T.Fatalf("the metrics count no allocations:\n%s", text)
	}
	_, err = fmt.Sscan(string(match[1]), &n)
	s.host.Must(err)
	return n
}

func alloc(b *bench) {
	metrics := []string{"--metrics", "127.0.0.1:0"}
	host := b.host(b.tmpfs)
	// Go brings its count up to date when it collects garbage.
	defer os.Setenv("GOGC", os.Getenv("GOGC"))
	host.Must(os.Setenv("GOGC", "1"))
	s := b.served("rmr", host.Create("vol", b.size, b.members(host, metrics...)).Serve(metrics...)).fill()
	total := func() (sum float64) {
		for _, p := range s.daemons {
			sum += s.mallocs(p)
		}
		return sum
	}
	g := grid{{"workload", "requests", "allocations in all four daemons", "at rest", "more for each request", "target"}}
	for _, r := range b.chosen(write32, read32) {
		s.run(b.timed(r.job))
		var m sample
		start := total()
		span := elapsed(func() { m = s.run(append(slices.Clone(r.job), fmt.Sprint("--io_size=", allocRequests*4096))) })
		loaded := total()
		time.Sleep(span)
		rest := total() - loaded
		each := max(loaded-start-rest, 0) / m.requests
		g.add(r.title, count(m.requests), count(loaded-start), count(rest), fmt.Sprintf("%.3f", each), verdict("under 0.01", each < 0.01))
	}
	g.print()
	fmt.Println("\nWhat is allocated at rest, in as long a time, is for polls and for these metrics.")
}
