package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rmr-nbd/rmr/internal/size"
)

func describeMachine(o options) {
	find := func(file, pattern string) string {
		text, _ := os.ReadFile(file)
		if m := regexp.MustCompile(pattern).FindSubmatch(text); m != nil {
			return string(m[1])
		}
		return "unknown"
	}
	fmt.Printf("%d CPUs (%s), Linux %s, %s; load average %s at the start.\nMedians of %d rounds of %v; pools of %s, filled first.\n",
		runtime.NumCPU(), find("/proc/cpuinfo", `model name\s*: (.*)`), find("/proc/sys/kernel/osrelease", `(.+)`), runtime.Version(),
		find("/proc/loadavg", `(\S+)`), o.rounds, o.time, size.Format(o.size))
}

// grid is a Markdown table whose first line is the heading.
type grid [][]string

func (g *grid) add(cells ...string) { *g = append(*g, cells) }

func (g grid) print() {
	widths := make([]int, len(g[0]))
	for _, line := range g {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	fmt.Println()
	for n, line := range g {
		for i, cell := range line {
			fmt.Printf("| %-*s ", widths[i], cell)
		}
		fmt.Println("|")
		if n == 0 {
			for _, w := range widths {
				fmt.Print("|", strings.Repeat("-", w+2))
			}
			fmt.Println("|")
		}
	}
}

func count(n float64) string {
	s := fmt.Sprintf("%.0f", n)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

func ratio(x float64) string        { return fmt.Sprintf("%.2f×", x) }
func percent(x float64) string      { return fmt.Sprintf("%.0f%%", 100*x) }
func micros(d time.Duration) string { return count(float64(d)/1e3) + " µs" }
func mebibytes(n int64) string      { return count(float64(n)/(1<<20)) + " MiB" }

func verdict(target string, met bool) string {
	if met {
		return target + ": met"
	}
	return target + ": MISSED"
}

func atLeast(got, target float64) string { return verdict(fmt.Sprintf("%g×", target), got >= target) }

// printRatios sets the first system beside each other one. The rows' targets are against peer, which may be nil.
func (all results) printRatios(rows []row, peer *system, systems ...*system) {
	g := grid{{"workload", systems[0].name + ", IOPS"}}
	for _, s := range systems[1:] {
		g[0] = append(g[0], s.name, "× "+s.name)
		if s == peer {
			g[0] = append(g[0], "target")
		}
	}
	for _, r := range rows {
		ours := all.of(r, systems[0])
		line := []string{r.title, count(ours.iops)}
		for _, s := range systems[1:] {
			theirs := all.of(r, s)
			line = append(line, count(theirs.iops), ratio(ours.times(theirs)))
			if s == peer {
				line = append(line, atLeast(ours.times(theirs), r.target))
			}
		}
		g.add(line...)
	}
	g.print()
}

func (all results) printCosts(rows []row, systems ...*system) {
	g := grid{{"workload", "system", "spread of IOPS", "p99 latency", "CPU for each I/O", "peak memory, largest daemon", "all daemons"}}
	for _, r := range rows {
		for _, s := range systems {
			m := all.of(r, s)
			g.add(r.title, s.name, percent(m.spread), micros(m.p99),
				fmt.Sprintf("%.1f µs", float64(m.cpu)/1e3), mebibytes(m.largest), mebibytes(m.memory))
		}
	}
	g.print()
}
