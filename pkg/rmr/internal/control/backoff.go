package control

import (
	"errors"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// failure is the way in which a member has failed.
type failure int

const (
	disconnected failure = iota // or it has restarted
	fellSilent
	diskFailed // or is full
	stalled
)

func classify(cause error, silent bool) failure {
	code := wire.CodeOf(cause)
	switch {
	case errors.Is(cause, link.ErrTimeout) || code == wire.Busy:
		return stalled
	case code == wire.NoSpace || code == wire.WriteFailed || code == wire.ReadFailed:
		return diskFailed
	case errors.Is(cause, rtrs.ErrDown) && silent:
		return fellSilent
	}
	return disconnected
}

// backoff keeps a member out twice as long each time that it fails soon after it has
// joined. Those that cost clients a time-out stay away longest.
type backoff struct {
	joinedAt, retryAt time.Time
	delay             time.Duration
}

func (b *backoff) failed(kind failure, clock *link.Clock, now time.Time) {
	pace := clock.Pace
	long := link.MaxExtensions * clock.Timeout
	delays := [...]struct{ first, longest time.Duration }{
		disconnected: {pace / 25, pace / 2},
		fellSilent:   {pace / 25, 6 * pace},
		diskFailed:   {pace / 5, 2 * pace},
		stalled:      {pace, long},
	}[kind]
	if now.Sub(b.joinedAt) > long && now.Sub(b.retryAt) > long {
		b.delay = 0
	}
	b.delay = min(max(2*b.delay, delays.first), delays.longest)
	b.retryAt = now.Add(b.delay)
}

func (b *backoff) reset(now time.Time) {
	b.retryAt = now
	b.delay = 0
}
