package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/exp/trace"
)

// cpuSample is a goroutine that was found running, with its functions from the innermost on.
type cpuSample struct {
	goroutine trace.GoID
	functions []string
}

type cpuSamples []cpuSample

// readSamples takes them from the trace, since a CPU profile does not tell goroutines apart.
func (b *bench) readSamples(dir string) cpuSamples {
	samples, err := samplesIn(filepath.Join(dir, "trace.out"))
	if err != nil {
		b.Fatalf("%v", err)
	}
	if len(samples) == 0 {
		b.Fatalf("the trace in %s has no CPU samples; give it more -time", dir)
	}
	return samples
}

func samplesIn(name string) (samples cpuSamples, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	events, err := trace.NewReader(file)
	if err != nil {
		return nil, err
	}
	for {
		event, err := events.ReadEvent()
		if errors.Is(err, io.EOF) {
			return samples, nil
		}
		if err != nil {
			return nil, err
		}
		if event.Kind() != trace.EventStackSample {
			continue
		}
		sample := cpuSample{goroutine: event.Goroutine()}
		for frame := range event.Stack().Frames() {
			sample.functions = append(sample.functions, frame.Func)
		}
		samples = append(samples, sample)
	}
}

func (s cpuSample) calls(part string) bool {
	return slices.ContainsFunc(s.functions, func(f string) bool { return strings.Contains(f, part) })
}

// outermost returns the function of ours with which the sample's goroutine began, if it has one.
func (s cpuSample) outermost() (function string, found bool) {
	for _, f := range slices.Backward(s.functions) {
		if strings.Contains(f, "rmr-nbd/rmr/") && !strings.Contains(f, ".spawn") {
			return path.Base(f), true
		}
	}
	return "", false
}

// busiestGoroutine gives its share of the samples, and says what it is.
func (samples cpuSamples) busiestGoroutine() string {
	counts := map[trace.GoID]int{}
	var most int
	var name string
	for _, s := range samples {
		function, ours := s.outermost()
		if !ours {
			continue
		}
		counts[s.goroutine]++
		if counts[s.goroutine] > most {
			most = counts[s.goroutine]
			name = function
		}
	}
	return fmt.Sprintf("%s, %s", percent(float64(most)/float64(len(samples))), name)
}

// shareUnderPoolLock counts all of packages datapath and snapshot, except while they wait for a lock or have let go of it.
func (samples cpuSamples) shareUnderPoolLock() float64 {
	held := 0
	for _, s := range samples {
		last := slices.IndexFunc(s.functions, func(f string) bool { return strings.Contains(f, "/datapath.") || strings.Contains(f, "/snapshot.") })
		if last < 0 || s.calls("unlockAndTell") {
			continue
		}
		waits := last > 0 && strings.HasSuffix(s.functions[last-1], "Mutex).Lock")
		if !waits {
			held++
		}
	}
	return float64(held) / float64(len(samples))
}
