//go:build guest

package nbd

import (
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// signalledWriter writes from a thread that keeps getting signals, as one under a profiler does.
type signalledWriter struct {
	writes  atomic.Int64
	stopped atomic.Bool
	result  chan error
}

func (w *signalledWriter) run(file *os.File, data []byte) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	go w.signal(unix.Gettid())
	var err error
	for err == nil && !w.stopped.Load() {
		_, err = file.WriteAt(data, 0)
		w.writes.Add(1)
	}
	w.result <- err
}

func (w *signalledWriter) signal(thread int) {
	for !w.stopped.Load() {
		_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG) // the thread may have ended
		time.Sleep(5 * time.Millisecond)
	}
}

func (w *signalledWriter) awaitProgress(t *testing.T) {
	t.Helper()
	want := w.writes.Load() + 3
	eventually(t, "the writes go on", func() bool { return w.writes.Load() >= want || len(w.result) > 0 })
	if len(w.result) > 0 {
		t.Fatal(<-w.result)
	}
}

// Only a kernel with the patch "nbd: fix partial sending" can fail this test.
func TestGuestHandoverFailsNoSignalledWrite(t *testing.T) {
	config := newDisk(t)
	config.Delay = 20 * time.Millisecond // so that some request is always in flight
	d := serve(t, config, false)
	file := openDirect(t, d.device.Path())
	w := &signalledWriter{result: make(chan error, 1)}
	defer w.stopped.Store(true)
	go w.run(file, aligned(t, 64<<10))
	w.awaitProgress(t)
	config.Standby = true
	for range soak(3, 20) {
		next := launch(t, config)
		next.device = d.device
		d.ask("shut down")
		answer := next.ask("attach")
		w.awaitProgress(t)
		contains(t, answer, d.device.Path()+" true")
		d.kill()
		d = next
	}
	w.stopped.Store(true)
	check(t, <-w.result)
	check(t, file.Close())
}
