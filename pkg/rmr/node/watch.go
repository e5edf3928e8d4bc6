package node

// A member counts as a copy only while a restart would find its store. An open
// descriptor hides that its file has been deleted, replaced or truncated, and an idle
// member makes no request that could fail. So a member looks for itself.

import (
	"fmt"
	"time"
)

const (
	watchEvery = time.Second
	// rereadEvery is how many looks pass between two that read the disk.
	rereadEvery = 5
)

type watcher struct {
	mon       *monitor
	meta      *metadata
	admission *admission
	holder    *holder
	durable   *durability
	disk      Disk
	place     placedDisk // the same disk
}

func (w *watcher) loop() {
	for round := 1; ; round++ {
		closed := w.mon.Within(watchEvery, func() bool { return w.mon.closed })
		if closed || w.admission.is(halted) {
			return
		}
		// Nobody overwrites a device that is held open, and it may want to sleep.
		w.look(round%rereadEvery == 0 && !w.place.IsDevice())
	}
}

// look reads the store if asked to, and always before it lets one back in.
func (w *watcher) look(reread bool) {
	w.durable.checkLength()
	if cause := w.mon.unlocked(w.misplaced); cause != nil {
		w.admission.noteMissing(cause)
		w.holder.release(w.holder.gateway)
		return
	}
	if reread || w.admission.missing != nil {
		w.reread()
	}
	w.admission.noteFound()
}

// misplaced is called without the lock.
func (w *watcher) misplaced() error {
	if !w.place.IsDevice() {
		return w.place.Misplaced()
	}
	needed := w.meta.store.End()
	size, err := w.disk.Size()
	if err != nil {
		return err
	}
	if size < needed {
		return fmt.Errorf("the device has been removed or has shrunk: it has %d bytes, and the store needs %d", size, needed)
	}
	return nil
}

// reread finds what leaves the length as it was, such as a copy made over the file.
func (w *watcher) reread() {
	if w.durable.truncated {
		return
	}
	repairs := w.durable.repairs
	var overwritten bool
	w.mon.runUnlocked(func() { overwritten = w.meta.store.Overwritten() })
	if overwritten && repairs == w.durable.repairs {
		w.durable.distrustData()
		_ = w.durable.fail("go on", errTruncated)
	}
}
