package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// The errors of Send that a caller acts on. Package rmr describes them.
var (
	ErrNoHolder       = errors.New("no gateway holds it")
	ErrOutcomeUnknown = errors.New("the command may or may not have been carried out")
	// ErrTooOld means that the holder, or each member that it holds, is of a release that does not relay.
	ErrTooOld = errors.New("a daemon is too old")
)

// tooOld is an ErrTooOld that names the daemon.
type tooOld struct{ error }

func (tooOld) Is(target error) bool { return target == ErrTooOld }

const (
	// censusGrace is how long one round of probes waits for a member that is silent.
	censusGrace = 25 * time.Millisecond
	// quorumPatience is how long too few members are taken as a reason to wait for more.
	quorumPatience = time.Second
)

// Sender sends commands to whoever holds one pool. It is safe for concurrent use.
type Sender struct {
	station *Station
	pool    *survey.Survey
}

// route is a member that a gateway holds.
type route struct {
	name  string
	link  *link.Link
	store wire.ID
	epoch uint64 // that it has promised
}

// NewSender takes over a survey.
func (st *Station) NewSender(pool *survey.Survey) *Sender { return &Sender{st, pool} }

// Close gives the sessions back.
func (s *Sender) Close() { s.pool.Close() }

// Send tries one member after the other, for as long as it is sure that no gateway has got the command.
func (s *Sender) Send(ctx context.Context, command []byte) ([]byte, error) {
	if len(command) > wire.MaxRelay {
		return nil, s.pool.Errorf("a command of %d bytes: the limit is %d", len(command), wire.MaxRelay)
	}
	var tried []route
	var refusal error
	for len(tried) < 2*wire.MaxMembers {
		routes, err := s.findRoutes(ctx)
		if err != nil {
			return nil, s.pool.Errorf("%w", err)
		}
		routes = slices.DeleteFunc(routes, func(r route) bool { return slices.Contains(tried, r) })
		if len(routes) == 0 {
			break
		}
		via := routes[0]
		tried = append(tried, via)
		answer, err := s.station.send(ctx, via, command)
		if err == nil {
			return s.unpack(answer)
		}
		if wire.CodeOf(err) == wire.Unsupported {
			return nil, s.pool.Errorf("%w", tooOld{err}) // All members have the same holder.
		}
		refusal = fmt.Errorf("%s: %w", via.name, err)
	}
	return nil, s.pool.Errorf("%w", refusal)
}

func (s *Sender) unpack(answer *wire.Answer) ([]byte, error) {
	if answer.Outcome == wire.Done {
		return answer.Data, nil
	}
	why := wire.Printable(string(answer.Data))
	if answer.Outcome == wire.Unknown {
		return nil, s.pool.Errorf("%s; %w", why, ErrOutcomeUnknown)
	}
	return nil, s.pool.Errorf("%s", why)
}

// findRoutes returns at least one member that can relay to the holder.
//
// A member that is down must not delay a command, so it stops waiting once a quorum has
// answered. Fewer members might be the ones that have not heard of a takeover.
func (s *Sender) findRoutes(ctx context.Context) (routes []route, err error) {
	tasks := s.pool.Tasks
	tasks.Lock()
	defer tasks.Unlock()
	start := tasks.Runtime.Now()
	since := s.pool.Nodes.Now()
	for {
		if err := errors.Join(ctx.Err(), tasks.Err()); err != nil {
			return nil, err
		}
		cursor := since // the answers of earlier rounds still count
		census, _, err := s.pool.Roster.Census(new(wire.View), &cursor, censusGrace)
		waited := tasks.Runtime.Now().Sub(start)
		final := s.pool.Nodes.AllProbed(since) || waited > 2*s.pool.Clock.Timeout
		if err != nil && final {
			return nil, err
		}
		if err != nil {
			continue
		}
		routes, err = s.routesIn(&census)
		quorum := census.Quorum(census.Present, 0) == nil
		found := err == nil && (quorum || waited > quorumPatience)
		free := errors.Is(err, ErrNoHolder) && quorum
		if final || found || free {
			s.pool.Nodes.Require(census.Shape.Pool)
			return routes, err
		}
	}
}

func (s *Sender) routesIn(census *plan.Census) ([]route, error) {
	held := census.HeldByNewest()
	if held == 0 {
		return nil, ErrNoHolder
	}
	var routes []route
	for id := range held.All() {
		report := census.Reports[id]
		if report.Can.Has(wire.Relays) {
			routes = append(routes, route{
				name: s.pool.Roster.Name(&census.View, id), link: s.pool.Roster.Members[id].Node.Link,
				store: report.Store, epoch: report.State.Promised,
			})
		}
	}
	if routes == nil {
		first := held.First()
		return nil, tooOld{fmt.Errorf("its gateway, %s, is on another host, and %s is too old to relay commands; upgrade that rmr-stord",
			census.Reports[first].Holder, s.pool.Roster.Name(&census.View, first))}
	}
	return routes, nil
}
