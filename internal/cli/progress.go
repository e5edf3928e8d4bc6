package cli

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/rmr-nbd/rmr/internal/size"
)

const plainInterval = 5 * time.Second

// Progress shows how far a job that moves bytes has come: as a bar on a
// terminal, and elsewhere as a line every few seconds. It shows nothing
// before the first Set.
type Progress struct {
	out   io.Writer
	label string

	mu          sync.Mutex
	bars        *mpb.Progress
	bar         *mpb.Bar
	began       time.Time
	first       int64 // what was done at the first Set
	done, total int64
	printedAt   time.Time
	unprinted   bool
}

// NewProgress returns a display on w, which must be closed.
func NewProgress(w io.Writer, label string) *Progress {
	return &Progress{out: w, label: Printable(label)}
}

// Set says that done of total bytes are done. Either may go up or down.
func (p *Progress) Set(done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() {
		p.begin(done)
	}
	if done != p.done || total != p.total {
		p.unprinted = true
	}
	p.done = done
	p.total = total
	if p.bar != nil {
		p.bar.SetTotal(total, false)
		p.bar.SetCurrent(done)
	} else if time.Since(p.printedAt) >= plainInterval {
		p.print()
	}
}

func (p *Progress) begin(done int64) {
	p.began = time.Now()
	p.first = done
	if !IsTerminal(p.out) {
		return
	}
	figures := decor.Any(func(s decor.Statistics) string { return p.describe(s.Current, s.Total) })
	p.bars = mpb.New(mpb.WithOutput(p.out), mpb.WithWidth(30))
	p.bar = p.bars.AddBar(0, mpb.PrependDecorators(decor.Name(p.label+" ")), mpb.AppendDecorators(figures))
}

// Close shows the last state and ends the display.
func (p *Progress) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		p.bar.Abort(false)
		p.bars.Wait()
		p.bar = nil
		p.unprinted = false
	} else if p.unprinted {
		p.print()
	}
}

func (p *Progress) print() {
	p.printedAt = time.Now()
	p.unprinted = false
	fmt.Fprintf(p.out, "%s: %s\n", p.label, p.describe(p.done, p.total))
}

func (p *Progress) describe(done, total int64) string {
	percent := 100
	if done < total {
		percent = int(100 * float64(done) / float64(total))
	}
	text := fmt.Sprintf("%d%% (%s of %s)", percent, size.Format(done), size.Format(total))
	if elapsed := time.Since(p.began); elapsed >= time.Second && done > p.first && done < total {
		rate := float64(done-p.first) / elapsed.Seconds()
		left := time.Duration(min(float64(total-done)/rate, 1e9)) * time.Second
		text += fmt.Sprintf(", %s/s, %s left", size.Format(int64(rate)), left)
	}
	return text
}
