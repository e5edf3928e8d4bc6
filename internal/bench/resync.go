package main

import (
	"fmt"
	"net"
	"syscall"
	"time"
)

// away is the member that leaves and returns.
const away = 3

func (s *system) disable() { s.host.Run("rmr-nbd", "member", "disable", s.pool.Name, fmt.Sprint(away)) }

// enable returns when the member has all the data again.
func (s *system) enable() {
	logged := len(s.pool.Gateway.Log())
	s.host.Run("rmr-nbd", "member", "enable", s.pool.Name, fmt.Sprint(away))
	s.pool.Gateway.AwaitAfter(logged, "pool is healthy")
}

func elapsed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// requests counts the clients' I/O where it arrives: each write reaches every member, and each read one.
func (s *system) requests() (n int64, at time.Time) {
	for i, m := range s.pool.Members {
		store := m.Store(s.pool.Name)
		n += store.Reads
		if i == 0 {
			n += store.Writes
			at = time.Now()
		}
	}
	return n, at
}

// iopsDuring says how fast a job ran for just as long as f took.
func (s *system) iopsDuring(job []string, f func()) (iops float64) {
	s.underLoad(job, func() { iops = s.rateDuring(f) })
	return iops
}

// underLoad calls f while a job runs.
func (s *system) underLoad(job []string, f func()) {
	idle, _ := s.requests()
	fio := s.host.Start(s.fioCommand(append([]string{"--time_based", "--runtime=10m"}, job...))...)
	s.host.Eventually("fio runs", func() bool {
		n, _ := s.requests()
		return n > idle
	})
	f()
	if !fio.Running() {
		s.host.T.Fatalf("fio has stopped early")
	}
	fio.Signal(syscall.SIGTERM)
	fio.Wait()
}

// rateDuring counts the requests for each second of f.
func (s *system) rateDuring(f func()) float64 {
	before, from := s.requests()
	f()
	after, to := s.requests()
	return float64(after-before) / to.Sub(from).Seconds()
}

func (b *bench) nbdkitOnTCP() *system {
	s := &system{name: "nbdkit", host: b.host(b.tmpfs)}
	_, ip, port := b.startServer(s.host, nbdkitServer)
	s.uri = "nbd://" + net.JoinHostPort(ip, port)
	s.clients = nbdClient(s.uri)
	return s.fill()
}

func resync(b *bench) {
	const aloneTarget, clientTarget = 0.7, 0.5
	s := b.newPool("rmr", b.host(b.tmpfs), setup{size: b.size}).fill()
	from, to := b.nbdkitOnTCP(), b.nbdkitOnTCP()
	speed := func(d time.Duration) float64 { return float64(b.size>>20) / d.Seconds() }
	outdate := func() {
		s.disable()
		s.fill()
	}

	rows := b.chosen(write32, read32)
	var ours, theirs []float64
	normal, during, loaded := map[string][]float64{}, map[string][]float64{}, map[string][]float64{}
	for range b.rounds {
		outdate()
		ours = append(ours, speed(elapsed(s.enable)))
		theirs = append(theirs, speed(elapsed(func() { from.host.Run("nbdcopy", "--flush", from.uri, to.uri) })))
		for _, r := range rows {
			normal[r.name] = append(normal[r.name], s.iopsDuring(r.job, func() { time.Sleep(b.time) }))
			outdate()
			during[r.name] = append(during[r.name], s.iopsDuring(r.job, func() {
				loaded[r.name] = append(loaded[r.name], speed(elapsed(s.enable)))
			}))
		}
	}

	x := median(ours) / median(theirs)
	grid{
		{"resync alone, MiB/s", "nbdcopy between two nbdkits", "ratio", "target"},
		{count(median(ours)), count(median(theirs)), ratio(x), atLeast(x, aloneTarget)},
	}.print()
	g := grid{{"client", "IOPS during resync", "when healthy", "ratio", "target", "resync meanwhile, MiB/s"}}
	for _, r := range rows {
		x := median(during[r.name]) / median(normal[r.name])
		g.add(r.title, count(median(during[r.name])), count(median(normal[r.name])), ratio(x), atLeast(x, clientTarget), count(median(loaded[r.name])))
	}
	g.print()
	fmt.Println("\nEvery byte differs. The time is from `member enable` until the pool is healthy.")
}

// dirty measures the start of a resync, when nearly every write meets a chunk that the member lacks.
func dirty(b *bench) {
	const target = 0.7
	s := b.newPool("rmr", b.host(b.tmpfs), setup{size: b.size}).fill()
	oneSecond := func() { time.Sleep(time.Second) }
	var healthy, first, second, left []float64
	for range b.rounds {
		healthy = append(healthy, s.iopsDuring(write32.job, oneSecond))
		s.disable()
		s.fill()
		s.underLoad(write32.job, func() {
			s.host.Run("rmr-nbd", "member", "enable", s.pool.Name, fmt.Sprint(away))
			s.pool.AwaitMember(away, "syncing", "normal")
			first = append(first, s.rateDuring(oneSecond))
			second = append(second, s.rateDuring(oneSecond))
			left = append(left, float64(s.pool.Status().Member(away).DirtyBytes)/float64(b.size))
		})
		s.pool.AwaitState("healthy")
	}
	g := grid{{write32.title, "IOPS", "when healthy", "ratio", "target"}}
	add := func(when string, rates []float64) {
		x := median(rates) / median(healthy)
		g.add(when, count(median(rates)), count(median(healthy)), ratio(x), atLeast(x, target))
	}
	add("first second", first)
	add("next second", second)
	g.print()
	fmt.Printf("\nEvery byte of one member differs. After both seconds, %s of the pool was left to fetch.\n", percent(median(left)))
}
