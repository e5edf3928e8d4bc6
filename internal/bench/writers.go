package main

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	writerCount = 4
	// writerPause leaves an emulated guest some CPU time for the daemons.
	writerPause = 10 * time.Millisecond
)

// writers keep writing to a block device, and time each write.
type writers struct {
	host     *rig.Rig
	file     *os.File
	stopping atomic.Bool
	running  sync.WaitGroup

	mu      sync.Mutex
	writes  [writerCount]int
	longest time.Duration
	err     error
}

func startWriters(host *rig.Rig, device string) *writers {
	file, err := os.OpenFile(device, os.O_WRONLY|unix.O_DIRECT, 0)
	host.Must(err)
	aligned, err := unix.Mmap(-1, 0, block, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	host.Must(err)
	w := &writers{host: host, file: file}
	host.T.Cleanup(func() { w.stopping.Store(true) })
	for i := range writerCount {
		w.running.Go(func() { w.write(i, aligned) })
	}
	return w
}

func (w *writers) write(i int, data []byte) {
	for !w.stopping.Load() {
		began := time.Now()
		_, err := w.file.WriteAt(data, int64(i)<<20)
		w.note(i, time.Since(began), err)
		time.Sleep(writerPause)
	}
}

func (w *writers) note(i int, took time.Duration, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writes[i]++
	w.longest = max(w.longest, took)
	if err != nil {
		w.err = err
	}
}

func (w *writers) progress() [writerCount]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.host.Must(w.err)
	return w.writes
}

// takeLongest waits until every writer has gone on, and returns the longest write since the last call.
func (w *writers) takeLongest() time.Duration {
	before := w.progress()
	for i := range writerCount {
		w.host.Eventually("the writers go on", func() bool { return w.progress()[i] >= before[i]+10 })
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	longest := w.longest
	w.longest = 0
	return longest
}

func (w *writers) stop() {
	w.stopping.Store(true)
	w.running.Wait()
	w.host.Must(w.err)
	w.host.Must(w.file.Close())
}
