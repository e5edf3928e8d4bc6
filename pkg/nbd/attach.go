package nbd

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/rs/zerolog"
)

var (
	// ErrBusy means that a kernel device is in use, or belongs to someone else.
	ErrBusy = errors.New("the device is busy")
	// ErrDetached is why an [Attachment] ended whose device was removed.
	ErrDetached = errors.New("the device was detached")
)

const maxKernelConns = 16

// AttachConfig says how to attach an export as a kernel device.
type AttachConfig struct {
	// ID identifies the data, in at most 255 bytes. If a device has this
	// identifier already, it is resumed.
	ID string
	// Path is the device to use, such as /dev/nbd0. If it is empty, Attach takes
	// the one to resume, or else the first that is free.
	Path string
	// Connections is the number of sockets of a new device (4), at most one for each CPU.
	Connections int
	// Grace is how long I/O waits for a process to serve the device before it fails (2 minutes).
	Grace time.Duration
	// Timeout is how long the kernel waits for an answer before it sends the
	// request again on a new socket (5 s). It is the stall after a crash, and causes
	// no I/O error, apart from a known limit of newer kernels in docs/nbd.md. But a read,
	// write or flush that takes longer every time is repeated until it does not.
	// Both times are rounded up to seconds.
	Timeout time.Duration
}

// Attachment serves an export to the kernel as /dev/nbdX. If the process ends
// without [Detach], the device stays and its I/O waits for the next one.
//
// A process should do no I/O on a device that it serves: if it is killed
// meanwhile, it cannot exit until that I/O has failed.
type Attachment struct {
	export  *Export
	config  AttachConfig
	device  KernelDevice // as it was when attached
	resumed bool
	log     zerolog.Logger

	leaving    context.Context // ends with beginDrain or beginAbort
	aborted    context.Context // ends with beginAbort
	beginDrain context.CancelFunc
	beginAbort context.CancelFunc
	resizes    chan resizeCall
	timeouts   chan timeoutCall
	done       chan struct{}
	err        error // set before done
}

// Attach makes the export a kernel device, or resumes the one that has
// config.ID. It asks nothing of the [Device], which may hold requests for any
// length of time. To resume before the size is known, take it from [FindDevices].
// A new device gets the I/O scheduler "none", if it exists in /sys and that is writable.
//
// Errors wrap [ErrNoDriver], [ErrBusy] or [io/fs.ErrPermission] where they apply.
func (e *Export) Attach(config AttachConfig) (*Attachment, error) {
	config.Connections = min(positiveOr(config.Connections, 4), runtime.NumCPU(), maxKernelConns)
	config.Grace = positiveOr(config.Grace, 2*time.Minute)
	config.Timeout = positiveOr(config.Timeout, 5*time.Second)
	a := &Attachment{export: e, config: config, resizes: make(chan resizeCall), timeouts: make(chan timeoutCall), done: make(chan struct{})}
	a.aborted, a.beginAbort = context.WithCancel(context.Background())
	a.leaving, a.beginDrain = context.WithCancel(a.aborted)
	if err := a.start(); err != nil {
		return nil, fmt.Errorf("attach export %q: %w", e.config.Name, err)
	}
	return a, nil
}

func (a *Attachment) start() (err error) {
	if id := a.config.ID; id == "" || len(id) > 255 || strings.ContainsAny(id, "\x00\n") {
		return fmt.Errorf("the identifier %q must be one line of 1 to 255 bytes", id)
	}
	index := anyIndex
	if a.config.Path != "" {
		index, err = ParseDevicePath(a.config.Path)
		if err != nil {
			return err
		}
	}
	s := &supervisor{Attachment: a, timeout: a.config.Timeout}
	s.driver, err = openDriver()
	if err != nil {
		return err
	}
	s.release, err = claim(a.config.ID)
	if err != nil {
		s.driver.close()
		return err
	}
	if err := s.joinAndSetUp(index); err != nil {
		s.driver.close()
		s.release()
		return err
	}
	go s.run()
	return nil
}

// Device describes the kernel device as it was when attached or resumed.
func (a *Attachment) Device() KernelDevice { return a.device }

// Resumed reports whether the device was there before. If so, its users may
// count on writes that an earlier process answered and never flushed.
func (a *Attachment) Resumed() bool { return a.resumed }

// Done is closed when the attachment has ended and its requests have completed.
func (a *Attachment) Done() <-chan struct{} { return a.done }

// Err returns [ErrDetached] once the attachment has ended because its device
// was removed, by any process. Otherwise it returns nil.
func (a *Attachment) Err() error {
	if isClosed(a.done) {
		return a.err
	}
	return nil
}

// Handover answers what the kernel has sent, closes the sockets, and leaves the
// device for another process to resume. If ctx ends first it closes them with
// requests unanswered and returns an error; the kernel will send those again.
func (a *Attachment) Handover(ctx context.Context) error {
	a.drain()
	select {
	case <-a.done:
		return nil
	case <-ctx.Done():
		a.abort(nil)
		return fmt.Errorf("%s: handed over with requests unanswered: %w", a.device.Path(), ctx.Err())
	}
}

func (a *Attachment) drain()      { a.beginDrain() }
func (a *Attachment) abort(error) { a.beginAbort() }
