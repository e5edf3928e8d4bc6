package main

import (
	"fmt"
	"slices"
	"time"
)

// crashWrites is the number of random blocks that are written before the crash.
const crashWrites = 10_000

// timeWithOneCopy kills all daemons after scattered writes, and starts them again. It returns the
// time from the start of the gateway until a second member is complete. meanwhile runs the wait.
func (b *bench) timeWithOneCopy(s *system, meanwhile func(wait func())) (took time.Duration) {
	s.host.Run(s.fioCommand(append(slices.Clone(write32.job), fmt.Sprint("--io_size=", crashWrites*block), "--end_fsync=1"))...)
	for _, p := range s.daemons {
		p.Kill()
	}
	s.daemons = nil
	for _, m := range s.pool.Members {
		s.daemons = append(s.daemons, m.Start().Process)
	}
	gateway := s.pool.Launch(b.gatewayFlags...).Gateway
	s.daemons = append(s.daemons, gateway)
	awaited := spawn(func() {
		gateway.Await(`(?s)"member is normal".*"member is normal"`)
		took = time.Since(gateway.Started)
	})
	meanwhile(func() { <-awaited })
	return took
}

// readLightly reads a block every 10 ms while f runs.
func (s *system) readLightly(f func()) {
	s.pool.Gateway.Await("serving NBD")
	client := s.pool.Connect()
	defer client.Close()
	done := spawn(f)
	data := make([]byte, block)
	for {
		select {
		case <-done:
			return
		case <-time.After(10 * time.Millisecond):
			s.host.Must(client.Read(data, 0))
		}
	}
}

func crash(b *bench) {
	const target = 3 * time.Second
	g := grid{{"stores", "meanwhile", "time with one copy", "worst round", "target"}}
	measure := func(stores, dir string, hindered bool) {
		var times []time.Duration
		for range b.rounds {
			s := b.newPool(stores, b.host(dir), setup{size: tebibyte})
			meanwhile := func(wait func()) { wait() }
			if hindered {
				s.host.Run("rmr-nbd", "sync", "pause", s.pool.Name)
				meanwhile = s.readLightly
			}
			times = append(times, b.timeWithOneCopy(s, meanwhile))
			s.stop()
		}
		hindrance := "nothing"
		if hindered {
			hindrance = "a light reader, and sync pause"
		}
		t := median(times)
		worst := slices.Max(times)
		g.add(stores, hindrance, t.Round(time.Millisecond).String(), worst.Round(time.Millisecond).String(), verdict(fmt.Sprint("within ", target), t <= target))
	}
	measure("tmpfs", b.tmpfs, false)
	measure("tmpfs", b.tmpfs, true)
	measure("real file system", b.realDisk(), true)
	g.print()
	fmt.Printf("\n%s random blocks are written to a new pool of 1 TiB, and flushed. Then the gateway and all members are killed.\n", count(crashWrites))
}
