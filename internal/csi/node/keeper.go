package node

// Each device has a keeper, which does for it what systemd does for an rmr-nbd: it has the device
// resumed after a failure that is not final. It also keeps the members in the record up to date.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	shortestResumePause = time.Second
	longestResumePause  = 15 * time.Second
	membersPeriod       = time.Minute
)

var errNoDevice = errors.New("the volume has no device any more")

// resumeAll goes on past a volume that it cannot resume, for the sake of the others.
func (s *Service) resumeAll() error {
	pools, err := s.records.pools()
	if err != nil {
		return err
	}
	for _, pool := range pools {
		if err := s.takeOver(pool); err != nil {
			s.log.Error().Err(err).Str("pool", pool).Msg("cannot resume the volume")
		}
	}
	return nil
}

func (s *Service) takeOver(pool string) error {
	r, err := s.records.read(pool)
	if errors.Is(err, errDamaged) && !hasDevice(pool) {
		return s.records.remove(pool) // A power cut has left it.
	}
	if err != nil {
		return err
	}
	err = s.resume(r)
	if errors.Is(err, errNoDevice) {
		return s.forgetIfUnmounted(r)
	}
	s.startKeeper(r)
	return err
}

func hasDevice(pool string) bool {
	d, err := device.Find(pool)
	return d != nil || err != nil
}

// forgetIfUnmounted removes the record of a volume of which nothing is left, as after a reboot.
func (s *Service) forgetIfUnmounted(r *record) error {
	table, err := readMounts()
	if err != nil {
		return err
	}
	if table.at(r.StagingPath) != nil || len(r.publications(table)) > 0 {
		return nil
	}
	return s.records.remove(r.Pool)
}

// resume serves the volume's device, unless the gateway does so or has lost the pool for good.
func (s *Service) resume(r *record) error {
	d, err := r.findDevice()
	if err != nil {
		return err
	}
	if d == nil {
		return errNoDevice
	}
	if err := s.finalEnd(r.Pool); err != nil {
		return err
	}
	return ignoring(gateway.ErrServed, s.serve(r))
}

// finalEnd says why the gateway has lost a pool for good, or is nil.
func (s *Service) finalEnd(pool string) error {
	served, err := s.gateway.Lookup(pool)
	if err == nil && gateway.Final(served.Err()) {
		return served.Err()
	}
	return nil
}

// keeper looks after one device, until that is gone or the plugin stops.
type keeper struct {
	*Service
	pool       string
	attachment uint64
}

func (s *Service) startKeeper(r *record) { s.keepers.Go(keeper{s, r.Pool, r.Attachment}.run) }

func (k keeper) run() {
	pause := shortestResumePause
	for {
		ended := k.awaitEnd(membersPeriod)
		var err error
		if ended {
			_ = sleep(k.life, pause)
			pause = min(2*pause, longestResumePause)
			err = k.withRecord(k.resume)
		} else {
			pause = shortestResumePause
			err = k.withRecord(k.updateMembers)
		}
		if k.life.Err() != nil || errors.Is(err, errNoDevice) || errors.Is(err, gateway.ErrStopping) || k.finalEnd(k.pool) != nil {
			return
		}
		if err != nil {
			k.log.Error().Err(err).Str("pool", k.pool).Msg("cannot look after the volume; trying again")
		}
	}
}

func (k keeper) awaitEnd(patience time.Duration) (ended bool) {
	served, err := k.gateway.Lookup(k.pool)
	if err != nil {
		return true
	}
	select {
	case <-served.Done():
		return true
	case <-k.life.Done():
		return true
	case <-time.After(patience):
		return false
	}
}

// withRecord runs f as an operation, unless the volume has been unstaged since the keeper began.
func (k keeper) withRecord(f func(*record) error) error {
	return k.operations.do(k.life, k.pool, func(context.Context) error {
		r, err := k.records.read(k.pool)
		if err != nil {
			return err
		}
		if r == nil || r.Attachment != k.attachment {
			return errNoDevice
		}
		return f(r)
	})
}

// updateMembers lets a successor find the pool even if all its first members have been replaced.
func (k keeper) updateMembers(r *record) error {
	served, err := k.gateway.Lookup(r.Pool)
	if err != nil {
		return err
	}
	members := csi.VolumeContext{Transport: r.Transport}.Over(served.Status().MemberAddrs())
	if len(members) == 0 || slices.EqualFunc(members, r.Members, slices.Equal[[]rtrs.Addr]) {
		return nil
	}
	r.Members = members
	return k.records.write(r)
}
