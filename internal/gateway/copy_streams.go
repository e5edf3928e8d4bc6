package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/nbd"
)

// The streams over which commands copy data. Each speaks NBD, and works whatever sockets the gateway has.
const (
	// ReadSnapshots reaches the exports of the pool's snapshots.
	ReadSnapshots = control.Stream[control.None]("snapshot read")
	// Overwrite reaches the pool as the default export, and keeps all other clients away meanwhile.
	Overwrite = control.Stream[OverwriteRequest]("overwrite")
)

// OverwriteRequest says what the caller has done about the pool's kernel device.
type OverwriteRequest struct {
	// UnusedDevice is the path of the device if the caller keeps it unused. It may then stay attached.
	UnusedDevice string
}

// copyStreams answers those streams for one pool.
type copyStreams struct{ *volume }

func (s copyStreams) register(mux *control.Mux) {
	ReadSnapshots.Handle(mux, func(ctx context.Context, _ none) (control.Session, error) {
		session, err := s.readSnapshots(ctx)
		return session, s.explain(err)
	})
	Overwrite.Handle(mux, func(ctx context.Context, request OverwriteRequest) (control.Session, error) {
		session, err := s.overwrite(ctx, request)
		s.log.Info().Str("command", string(Overwrite)).Err(err).Msg("took a command")
		return session, s.explain(err)
	})
}

func (s copyStreams) readSnapshots(ctx context.Context) (control.Session, error) {
	if err := s.awaitOffered(ctx); err != nil {
		return nil, err
	}
	if err := s.snapshots.update(ctx); err != nil {
		return nil, err
	}
	return s.front.server.ServeConn, nil
}

// overwrite gives the caller a server of its own, since the live export is reserved.
func (s copyStreams) overwrite(ctx context.Context, request OverwriteRequest) (control.Session, error) {
	if s.config.ReadOnly {
		return nil, errors.New("its gateway serves it read-only; stop that gateway, or restart it without --read-only")
	}
	if err := s.awaitOffered(ctx); err != nil {
		return nil, err
	}
	server := nbd.NewServer(nbd.Config{Log: s.log})
	if _, err := nbd.AddExport(server, nbd.ExportConfig{Name: s.config.Name, Size: s.pool.Present().Size(), Alignment: 1}, s.adapter); err != nil {
		return nil, err
	}
	var live reservable = s.export
	if k := s.kernel.Load(); k != nil && k.device.Path() == request.UnusedDevice {
		live = k
	}
	release, err := reserveSoon(ctx, live, "a copy is overwriting it; wait until that has ended")
	if err != nil {
		return nil, fmt.Errorf("%w; a copy needs the pool to itself, so nothing was changed", err)
	}
	return func(conn net.Conn) {
		server.ServeConn(conn)
		release()
		// As after any last client: nobody counts on what a killed command has left unflushed.
		if err := s.pool.Present().Flush(); err != nil && ctx.Err() == nil {
			s.log.Warn().Err(err).Msg("cannot flush after a copy")
		}
	}, nil
}
