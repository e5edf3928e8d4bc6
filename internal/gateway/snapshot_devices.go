package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/internal/gateway/storage"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	// lastReadsPatience is how long the reads of attached snapshots get at a stop. The kernel repeats the rest.
	lastReadsPatience = time.Second
	// rivalPeriod is how often a gateway looks whether another has let go of a snapshot's device.
	rivalPeriod = 250 * time.Millisecond
)

// ErrSnapshotAttached is in the error that refuses to delete a snapshot which has a kernel device.
var ErrSnapshotAttached = errors.New("is still attached")

// leftForSuccessor has the kernel send its requests again, to the next gateway.
var leftForSuccessor = storage.Failing{Err: rmr.ErrClosed}

// AttachedSnapshot is a snapshot that a gateway serves as a kernel device.
type AttachedSnapshot struct {
	Name   string `json:"name"`
	Device string `json:"device"`
}

// snapshotDevices serves a pool's snapshots as kernel devices. Each has an export of its own, on a
// server without sockets. Unlike the exports on the pool's sockets, that one exists before the pool
// serves, and outlasts its snapshot, whose reads then fail at once.
type snapshotDevices struct {
	poolName string
	pool     servedPool
	arena    *rtrs.Endpoint
	server   *nbd.Server
	grace    time.Duration
	resend   time.Duration
	log      zerolog.Logger
	resumes  bool // it takes over the devices that earlier gateways have left

	changing sync.Mutex // held while devices are attached or removed, and while closed is set
	closed   bool

	mu     sync.Mutex
	served []*snapshotDevice
}

// snapshotDevice is one that this gateway serves.
type snapshotDevice struct {
	device.Snapshot
	source     storage.Pending
	export     *nbd.Export
	attachment *nbd.Attachment
}

func newSnapshotDevices(v *volume) *snapshotDevices {
	return &snapshotDevices{
		poolName: v.config.Name, pool: v.pool, arena: v.client.Endpoint, server: nbd.NewServer(nbd.Config{Log: v.log}),
		grace: v.config.Grace, resend: v.device.resend, log: v.log, resumes: !v.config.holdsOnly() && !v.config.Migratable,
	}
}

func (s *snapshotDevices) list() []*snapshotDevice {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.served)
}

func (s *snapshotDevices) status() []AttachedSnapshot {
	var all []AttachedSnapshot
	for _, d := range s.list() {
		all = append(all, AttachedSnapshot{Name: d.Name, Device: d.Path()})
	}
	return all
}

func (s *snapshotDevices) serves(found device.Snapshot) bool {
	return slices.ContainsFunc(s.list(), func(d *snapshotDevice) bool { return d.Is(found.SnapshotID) })
}

// open looks a snapshot up, and says what identifies it.
func (s *snapshotDevices) open(ctx context.Context, name string) (*rmr.Snapshot, device.SnapshotID, error) {
	snapshot, err := s.pool.Present().OpenSnapshot(ctx, name)
	if err != nil {
		return nil, device.SnapshotID{}, err
	}
	return snapshot, device.SnapshotID{Pool: s.poolName, PoolID: s.pool.Status().ID, Name: name, Created: snapshot.Created()}, nil
}

// attach returns the device of a snapshot, which may have had one already.
func (s *snapshotDevices) attach(ctx context.Context, name string) (AttachedSnapshot, error) {
	if err := device.CheckDriver(); err != nil {
		return AttachedSnapshot{}, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	snapshot, id, err := s.open(ctx, name)
	if err != nil {
		return AttachedSnapshot{}, err
	}
	found, err := device.FindSnapshot(s.poolName, name)
	switch {
	case err != nil:
		return AttachedSnapshot{}, err
	case found != nil && !found.Is(id):
		return AttachedSnapshot{}, fmt.Errorf("%s is still attached for another snapshot of that name; run `%s` first", found.LinkPath(), found.DetachCommand())
	case found != nil && s.serves(*found):
		return AttachedSnapshot{Name: name, Device: found.Path()}, nil
	}
	d, err := s.serve(id, snapshot.Size(), s.pool.Status().BlockSize)
	if err != nil {
		return AttachedSnapshot{}, err
	}
	d.source.Resolve(snapshot)
	return AttachedSnapshot{Name: name, Device: d.Path()}, nil
}

// serve attaches or resumes a device, whose source the caller must resolve. It needs s.changing.
func (s *snapshotDevices) serve(id device.SnapshotID, size int64, blockSize int) (d *snapshotDevice, err error) {
	if s.closed {
		return nil, ErrStopping
	}
	d = new(snapshotDevice)
	config := nbd.ExportConfig{Name: SnapshotExportName(id.Pool, id.Name), Size: size, BlockSize: blockSize, ReadOnly: true}
	d.export, err = nbd.AddExport(s.server, config, storage.NewAdapter(&d.source, s.arena, nil))
	if err != nil {
		return nil, err
	}
	d.attachment, err = d.export.Attach(nbd.AttachConfig{ID: id.Identifier(), Grace: s.grace, Timeout: s.resend})
	if err != nil {
		d.withdraw()
		return nil, err
	}
	d.Snapshot = device.Snapshot{KernelDevice: d.attachment.Device(), SnapshotID: id}
	if err := d.Link(); err != nil {
		s.log.Error().Err(err).Msg("the device has no stable name")
	}
	s.mu.Lock()
	s.served = append(s.served, d)
	s.mu.Unlock()
	s.log.Info().Str("device", d.Path()).Str("link", d.LinkPath()).Bool("resumed", d.attachment.Resumed()).Msg("serving a snapshot's device")
	go s.forgetWhenDone(d)
	return d, nil
}

// withdraw ends the export. A device that is still attached is left for the next gateway.
func (d *snapshotDevice) withdraw() {
	ctx, cancel := context.WithTimeout(context.Background(), lastReadsPatience)
	defer cancel()
	_ = d.export.Remove(ctx)
}

func (s *snapshotDevices) forgetWhenDone(d *snapshotDevice) {
	<-d.attachment.Done()
	if d.attachment.Err() != nil {
		d.Unlink()
		s.log.Info().Str("device", d.Path()).Str("snapshot", d.Name).Msg("the device was detached")
	}
	d.withdraw()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.served = slices.DeleteFunc(s.served, func(other *snapshotDevice) bool { return other == d })
}

// resumeAll takes over what earlier gateways have left attached. It waits for a device
// that another process serves, which may be a predecessor that is about to go.
func (s *snapshotDevices) resumeAll(ctx context.Context) {
	left, err := device.Snapshots(s.poolName)
	if err != nil {
		s.log.Error().Err(err).Msg("cannot look for attached snapshots")
	}
	for _, found := range left {
		go s.resumeWhenFree(ctx, found)
	}
}

func (s *snapshotDevices) resumeWhenFree(ctx context.Context, found device.Snapshot) {
	for found.Served() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rivalPeriod):
		}
	}
	d, err := s.resume(found)
	if err != nil && !errors.Is(err, ErrStopping) {
		s.log.Error().Err(err).Str("device", found.Path()).Msgf("cannot resume a snapshot's device; run `%s`", found.DetachCommand())
	}
	if d == nil {
		return
	}
	s.resolve(ctx, d)
}

// resume returns nil for a device that has been detached meanwhile.
func (s *snapshotDevices) resume(found device.Snapshot) (*snapshotDevice, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	current, err := device.FindSnapshot(found.Pool, found.Name)
	if current == nil || !current.Is(found.SnapshotID) || s.serves(found) {
		return nil, err
	}
	return s.serve(found.SnapshotID, found.Size, found.BlockSize)
}

// resolve gives a resumed device its snapshot, and never a later one of the same name.
func (s *snapshotDevices) resolve(ctx context.Context, d *snapshotDevice) {
	snapshot, id, err := s.open(ctx, d.Name)
	exists := err == nil
	answered := exists || errors.Is(err, rmr.ErrNoSnapshot)
	switch {
	case !answered || s.pool.Status().ID != d.PoolID: // We are stopping, or it belongs to another pool of this name.
		d.source.Resolve(leftForSuccessor)
		d.withdraw()
	case exists && d.Is(id):
		d.source.Resolve(snapshot)
	default:
		d.source.Resolve(storage.Failing{Err: fmt.Errorf("pool %s: %w: %s", d.Pool, rmr.ErrNoSnapshot, d.Name)})
		s.log.Error().Str("device", d.Path()).Msgf("the device's snapshot is gone, so its reads fail; unmount it, and run `%s`", d.DetachCommand())
	}
}

// checkDetached refuses a snapshot that has a device on this host, served or not.
func (s *snapshotDevices) checkDetached(ctx context.Context, name string) error {
	_, id, err := s.open(ctx, name)
	if err != nil {
		return err
	}
	found, err := device.FindSnapshot(s.poolName, name)
	if found != nil && found.Is(id) {
		return fmt.Errorf("snapshot %s %w, as %s; run `%s` first", name, ErrSnapshotAttached, found.LinkPath(), found.DetachCommand())
	}
	return err
}

// closeAfterDetaching removes the devices, calls last, and then refuses new devices. It stops at the first failure.
// No device is attached or resumed in between, which could be mounted and would then be left without a gateway.
func (s *snapshotDevices) closeAfterDetaching(ctx context.Context, force bool, last func() error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	attached, err := device.Snapshots(s.poolName)
	if err != nil {
		return err
	}
	for _, d := range attached {
		if !s.serves(d) && !s.willResume(d) {
			continue
		}
		if err := d.Detach(ctx, force); err != nil && d.Attached() {
			return fmt.Errorf("snapshot %s: %w", d.Name, err)
		}
	}
	if err := last(); err != nil {
		return err
	}
	s.closed = true
	return nil
}

// willResume reports whether a device waits for this gateway. It needs s.changing.
func (s *snapshotDevices) willResume(d device.Snapshot) bool {
	id := s.pool.Status().ID
	isOfThisPool := id == rmr.ID{} || id == d.PoolID
	return s.resumes && !s.closed && isOfThisPool && !d.Served()
}

// awaitNone returns once no device is left and none can be attached, or ctx ends.
func (s *snapshotDevices) awaitNone(ctx context.Context) {
	for ctx.Err() == nil {
		closed := s.closeIfEmpty()
		if closed {
			return
		}
		pause(ctx)
	}
}

func (s *snapshotDevices) closeIfEmpty() (closed bool) {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.closed = s.closed || len(s.list()) == 0
	return s.closed
}

// drain leaves the devices for the next gateway. Their reads wait for it, for the grace period.
func (s *snapshotDevices) drain() {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.closed = true
	var withdrawing sync.WaitGroup
	for _, d := range s.list() {
		withdrawing.Go(d.withdraw)
	}
	withdrawing.Wait()
}
