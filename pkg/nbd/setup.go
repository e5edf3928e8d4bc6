package nbd

// How an attachment gets its kernel device: it resumes the one that has its identifier, or connects a new one.

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

func (s *supervisor) joinAndSetUp(index int) error {
	if err := s.export.join(s.Attachment); err != nil {
		return err
	}
	if err := s.setUp(index); err != nil {
		s.export.leave(s.Attachment)
		return err
	}
	return nil
}

// setUp resumes or connects the device, and makes the first generation.
func (s *supervisor) setUp(index int) error {
	// It takes long to inspect hundreds of devices. Only one that is asked for by its index can be in the way.
	prefix := ""
	if index == anyIndex {
		prefix = s.config.ID
	}
	devices, err := FindDevices(prefix)
	if err != nil {
		return err
	}
	for _, d := range devices {
		switch {
		case d.ID == s.config.ID && (index == anyIndex || index == d.Index):
			s.device = d
			s.resumed = true
		case d.ID == s.config.ID:
			return fmt.Errorf("%w: %q is attached as %s; resume that, or detach it first", ErrBusy, d.ID, d.Path())
		case d.Index == index:
			return fmt.Errorf("%w: %s is attached to other data (identifier %q, not %q); choose another device, or detach that one",
				ErrBusy, d.Path(), d.ID, s.config.ID)
		}
	}
	var sockets []*socket
	if s.resumed {
		sockets, err = s.resume()
	} else {
		sockets, err = s.connect(index)
	}
	if err != nil {
		return err
	}
	s.log = s.export.server.log.With().Str("export", s.export.config.Name).Str("device", s.device.Path()).Logger()
	if !s.resumed && hasScheduler(s.device.Index) {
		s.log.Info().Msgf("could not turn the device's I/O scheduler off, which costs speed; unless udev does it, run `echo none >%s`",
			sysPath(s.device.Index, schedulerFile))
	}
	s.size = s.device.Size
	s.current = newGeneration(s.export, sockets, &s.late)
	return nil
}

// checkResume says why the export cannot stand behind a device that is set up already.
func (e *Export) checkResume(d KernelDevice) error {
	switch {
	case d.BlockSize != e.config.BlockSize:
		return fmt.Errorf("its blocks have %d bytes and the export's %d", d.BlockSize, e.config.BlockSize)
	case d.Size > e.Size():
		return fmt.Errorf("it has %d bytes and the export only %d", d.Size, e.Size())
	case e.config.ReadOnly && !d.ReadOnly:
		return errors.New("it is writable and the export is read-only")
	}
	return nil
}

func (s *supervisor) resume() ([]*socket, error) {
	d := s.device
	if err := s.export.checkResume(d); err != nil {
		return nil, fmt.Errorf("cannot resume %s: %w; serve it as before, or detach it first", d.Path(), err)
	}
	count, err := socketCount(d.Index)
	if err != nil {
		return nil, err
	}
	if count < 1 || count > maxKernelConns {
		return nil, fmt.Errorf("cannot resume %s: it has %d queues; detach it first", d.Path(), count)
	}
	s.sockets = count
	s.expectRepeats(requestTimeout(d.Index))
	return s.reconnect()
}

func (s *supervisor) connect(index int) ([]*socket, error) {
	s.sockets = s.config.Connections
	sockets, err := newSockets(s.sockets)
	if err != nil {
		return nil, err
	}
	s.device, err = s.newDevice(index, sockets)
	if err != nil {
		closeSockets(sockets)
		return nil, err
	}
	return sockets, nil
}

func (s *supervisor) newDevice(index int, sockets []*socket) (d KernelDevice, err error) {
	e := s.export
	d = KernelDevice{ID: s.config.ID, Size: e.Size(), BlockSize: e.config.BlockSize, ReadOnly: e.config.ReadOnly}
	// udev opens a device for a moment after each change, which makes it busy.
	for deadline := time.Now().Add(openPatience); ; time.Sleep(10 * pollInterval) {
		d.Index, err = s.driver.connectWithoutScheduler(index, d.ID, settings{
			size: d.Size, blockSize: d.BlockSize, flags: e.flags(false),
			timeout: s.timeout, grace: s.config.Grace, sockets: sockets,
		})
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			break
		}
	}
	switch {
	case errors.Is(err, unix.EBUSY):
		return d, fmt.Errorf("%w: a process has %s open; close it, or choose another device", ErrBusy, s.config.Path)
	case err != nil:
		return d, fmt.Errorf("the nbd driver refused the device: %w; dmesg has its reason", err)
	case !d.Attached():
		undoErr := s.driver.disconnect(d.Index)
		return d, errors.Join(errors.New("the kernel keeps no identifier for NBD devices; use Linux 5.14 or later"), undoErr)
	}
	return d, nil
}
