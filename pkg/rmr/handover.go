package rmr

// The hosts of a live migration both open the pool as migratable. Each is a standby until its first
// request. It then asks the holder, through a member, to hand the pool over. The holder closes in
// order, which flushes and leaves the members nothing to resync, and has them keep the pool for the
// one that has asked. All else is an ordinary assembly, so safety does not rest on this file.

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/relay"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// ErrHandedOver ends a migratable pool that has let another gateway have it. All its writes are durable.
var ErrHandedOver = control.ErrHandedOver

// migration is a migratable pool's part in hand-overs.
type migration struct {
	pool       *Pool
	where      survey.Config
	onHandOver func()
	claimed    atomic.Bool
}

func (m *migration) startClaim() {
	if m.claimed.Load() {
		return
	}
	first := m.claimed.CompareAndSwap(false, true)
	if first {
		m.pool.client.rt.Go(m.claim)
	}
}

func (m *migration) claim() {
	handOver := m.pool.control.HandOver
	s, err := survey.Open(m.whereNow())
	if err != nil {
		handOver.GiveUp(err)
		return
	}
	sender := m.pool.client.relays.NewSender(s)
	defer sender.Close()
	handOver.Claim(func(request []byte) error {
		answer, err := sender.Send(context.Background(), request)
		switch {
		case errors.Is(err, relay.ErrTooOld):
			return &control.Refused{Why: strings.TrimPrefix(err.Error(), m.pool.errorf("").Error())}
		case err == nil && len(answer) > 0:
			return &control.Refused{Why: wire.Printable(string(answer))}
		}
		return err
	})
}

// whereNow adds what the pool has learnt since it was opened, since the named members may be gone.
func (m *migration) whereNow() survey.Config {
	where := m.where
	where.Members = slices.Clone(where.Members)
	s := m.pool.Status()
	if s.Standby {
		where.ID = wire.ID(s.ID)
	}
	for _, member := range s.Members {
		if paths, err := rtrs.ParsePaths(member.Address); err == nil {
			where.Members = append(where.Members, paths)
		}
	}
	return where
}

// relayHandler takes the requests for a hand-over, and passes other commands on.
func (p *Pool) relayHandler(other relay.Handler) relay.Handler {
	return func(command []byte) ([]byte, error) {
		if successor, ok := wire.ParseHandOver(command); ok {
			return p.handOver(successor)
		}
		if other == nil {
			return nil, errors.New("its gateway takes no commands from other hosts")
		}
		return other(command)
	}
}

// handOver returns a refusal that will last, or an error if the successor should ask again.
func (p *Pool) handOver(successor uint64) (refusal []byte, err error) {
	begun, err := p.control.HandOver.Begin(successor)
	if refused, ok := errors.AsType[*control.Refused](err); ok {
		return []byte(refused.Why), nil
	}
	if !begun {
		return nil, err
	}
	p.limiter.Close()
	if p.migration.onHandOver != nil {
		p.migration.onHandOver()
	}
	return nil, p.closeForSuccessor()
}

// closeForSuccessor first waits for members as long as a client's flush would, which Close does not.
func (p *Pool) closeForSuccessor() error {
	if !knockout.Off(knockout.HandOverFlushes) {
		// If these fail, Close says what is left unflushed.
		_ = p.do(datapath.NewBarrier())
		_ = p.Flush()
	}
	return p.Close()
}
