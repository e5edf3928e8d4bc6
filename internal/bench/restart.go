package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	restartDevice = "/dev/nbd0"
	// restartDelay is how long the packaged unit waits before it starts a gateway that has crashed.
	restartDelay = time.Second
)

// interruption is one way to end a gateway.
type interruption struct {
	title  string
	target time.Duration // beyond the start of the process
	end    func(gateway *rig.Process)
}

var interruptions = [...]interruption{
	{"kill", 2 * time.Second, killGateway},
	{"planned restart", time.Second, (*rig.Process).Stop},
}

func killGateway(gateway *rig.Process) {
	gateway.Kill()
	time.Sleep(restartDelay)
}

func restart(b *bench) {
	if inGuest() {
		restartInGuest(b)
		return
	}
	limit := 5*time.Minute + time.Duration(b.rounds)*time.Minute
	b.runInGuest("restart", limit, "-m", "nbd")
}

func restartInGuest(b *bench) {
	host := b.host("/run")
	host.Run("fabric", "up")
	g := grid{{"members over", "event", "stall", "longest", "start of the process", "target, beyond the start"}}
	measure := func(transport string, members []*rig.Stord) {
		all := b.stalls(host.Create("vol", 32<<20, members))
		start := processStart(host)
		for i, stalls := range all {
			event := interruptions[i]
			longest := slices.Max(stalls)
			g.add(transport, event.title, millis(median(stalls)), millis(longest), millis(start),
				verdict(fmt.Sprint("under ", event.target), longest-start < event.target))
		}
		for _, m := range members {
			m.Stop()
		}
	}
	measure("TCP", b.members(host))
	measure("Soft-RoCE", b.rdmaMembers(host))
	g.print()
	fmt.Printf("\nA stall is the longest write of %d writers of 4 KiB. After a kill it includes the unit's RestartSec, %v.\n", writerCount, restartDelay)
}

// stalls serves a pool as a device, and returns the stalls that each interruption has caused.
func (b *bench) stalls(pool *rig.Pool) (stalls [len(interruptions)][]time.Duration) {
	flags := append([]string{"--device", restartDevice}, b.gatewayFlags...)
	pool.Serve(flags...)
	w := startWriters(pool.Host, restartDevice)
	for range b.rounds {
		for i, event := range interruptions {
			w.takeLongest()
			ending := time.Now()
			event.end(pool.Gateway)
			ended := pool.Gateway
			pool.Launch(flags...)
			stall := w.takeLongest()
			stalls[i] = append(stalls[i], stall)
			if b.verbose {
				b.Logf("%s%s at %s: the next gateway started after %s, and the stall was %s", ended.Log(), event.title,
					ending.Format(time.StampMilli), millis(pool.Gateway.Started.Sub(ending)), millis(stall))
			}
			pool.AwaitState("healthy")
		}
	}
	w.stop()
	pool.Host.Run("rmr-nbd", "detach", pool.Name)
	pool.Gateway.Expect(0, "")
	return stalls
}

// processStart is how long the guest needs for an rmr-nbd that has nothing to do.
func processStart(host *rig.Rig) time.Duration {
	var times []time.Duration
	for range 3 {
		took := elapsed(func() { host.Run("rmr-nbd", "--version") })
		times = append(times, took)
	}
	return median(times)
}

func millis(d time.Duration) string { return count(float64(d)/1e6) + " ms" }
