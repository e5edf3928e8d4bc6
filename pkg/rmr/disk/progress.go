package disk

import (
	"bytes"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Progress returns a number that changes while a slow Sync or Zero moves data, and
// stands still while the disk is stuck. It never waits for the disk.
//
// A flush is one system call, so the evidence is indirect: the devices under the
// disk complete writes or, where no such device is known, the file's unwritten
// pages grow fewer.
func (d *Disk) Progress() uint64 {
	if d.progress.busy.Load() > 0 {
		d.sampleProgress()
	}
	return d.progress.ticks.Load()
}

func (d *Disk) sampleProgress() {
	if err := d.enter(); err != nil {
		return
	}
	defer d.leave()
	d.progress.sample(d.fd)
}

type progress struct {
	ticks atomic.Uint64
	busy  atomic.Int64 // slow calls under way
	stat  []*os.File   // the counters of the devices

	mu   sync.Mutex
	last uint64
}

func (p *progress) watch(devices []blockDevice) {
	for _, b := range devices {
		if stat, err := os.Open(string(b) + "/stat"); err == nil {
			p.stat = append(p.stat, stat)
		}
	}
}

func (p *progress) close() {
	for _, stat := range p.stat {
		_ = stat.Close()
	}
}

func (p *progress) start() { p.busy.Add(1) }

func (p *progress) finish() {
	p.ticks.Add(1)
	p.busy.Add(-1)
}

func (p *progress) sample(fd int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.last
	var moved bool
	if len(p.stat) > 0 {
		p.last = p.deviceWrites()
		moved = p.last != before
	} else if pages, err := unwrittenPages(fd); err == nil {
		p.last = pages
		moved = p.last < before
	}
	if moved {
		p.ticks.Add(1)
	}
}

func (p *progress) deviceWrites() (sum uint64) {
	var text [512]byte
	for _, stat := range p.stat {
		n, _ := stat.ReadAt(text[:], 0)
		sum += completedWrites(text[:n])
	}
	return sum
}

func unwrittenPages(fd int) (uint64, error) {
	var pages unix.Cachestat_t
	err := unix.Cachestat(uint(fd), &unix.CachestatRange{}, &pages, 0)
	return pages.Dirty + pages.Writeback, err
}

// completedWrites sums the writes, sectors written, discards and flushes in a
// block device's stat file. The other fields move while a device is stuck or only read.
func completedWrites(stat []byte) (sum uint64) {
	const writes, sectorsWritten, discards, flushes = 4, 6, 11, 15
	for i, field := range bytes.Fields(stat) {
		if i == writes || i == sectorsWritten || i == discards || i == flushes {
			n, _ := strconv.ParseUint(string(field), 10, 64)
			sum += n
		}
	}
	return sum
}
