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
	// ReadSnapshot reaches the named snapshot, under the name of its export, and nothing else.
	ReadSnapshot = control.Stream[string]("snapshot read")
	// Overwrite reaches the pool as the default export, and keeps all other clients away meanwhile.
	Overwrite = control.Stream[OverwriteRequest]("overwrite")
	// OverwriteUnattached is Overwrite for a caller on another host, who cannot keep a kernel device unused.
	OverwriteUnattached = control.Stream[control.None]("overwrite unattached")
)

// copyLimits let a stream have as much in flight as a copy does, and no more.
var copyLimits = nbd.Limits{ConnBytes: 8 << 20, TotalBytes: 16 << 20}

// OverwriteRequest says what the caller has done about the pool's kernel device.
type OverwriteRequest struct {
	// UnusedDevice is the path of the device if the caller keeps it unused. It may then stay attached.
	UnusedDevice string
}

// copyStreams answers those streams for one pool.
type copyStreams struct{ *volume }

func (s copyStreams) register(mux *control.Mux) {
	ReadSnapshot.Handle(mux, func(ctx context.Context, name string) (control.Session, error) {
		session, err := s.readSnapshot(ctx, name)
		return session, s.explain(err)
	})
	handleOverwrite(s, mux, Overwrite, s.overwrite)
	handleOverwrite(s, mux, OverwriteUnattached, s.overwriteUnattached)
}

// handleOverwrite leaves a trace of the command in the log.
func handleOverwrite[R any](s copyStreams, mux *control.Mux, stream control.Stream[R], accept func(context.Context, R) (control.Session, error)) {
	stream.Handle(mux, func(ctx context.Context, request R) (control.Session, error) {
		session, err := accept(ctx, request)
		s.log.Info().Str("command", string(stream)).Err(err).Msg("took a command")
		return session, s.explain(err)
	})
}

// readSnapshot gives the caller a server of its own. That of the sockets would let it
// reach the live pool and other pools, and a slow caller would hold their clients' memory.
func (s copyStreams) readSnapshot(ctx context.Context, name string) (control.Session, error) {
	if err := s.awaitOffered(ctx); err != nil {
		return nil, err
	}
	snapshot, err := s.snapshots.lookup(ctx, name)
	if err != nil {
		return nil, err
	}
	server := nbd.NewServer(nbd.Config{Log: s.log, Limits: copyLimits})
	if _, err := nbd.AddExport(server, snapshot.config(), snapshot); err != nil {
		return nil, err
	}
	return server.ServeConn, nil
}

// overwriteUnattached only words the refusal. A device that is attached later still keeps the export from being reserved.
func (s copyStreams) overwriteUnattached(ctx context.Context, _ none) (control.Session, error) {
	if k := s.device.served.Load(); k != nil {
		return nil, fmt.Errorf("it is attached as %s, and so %w; run it there, or first run `rmr-nbd detach %s` there; nothing was changed",
			k.device.Path(), ErrLocalOnly, s.config.Name)
	}
	return s.overwrite(ctx, OverwriteRequest{})
}

// overwrite gives the caller a server of its own, since the live export is reserved.
func (s copyStreams) overwrite(ctx context.Context, request OverwriteRequest) (control.Session, error) {
	if s.config.ReadOnly {
		return nil, errors.New("its gateway serves it read-only; stop that gateway, or restart it without --read-only")
	}
	if err := s.awaitOffered(ctx); err != nil {
		return nil, err
	}
	server := nbd.NewServer(nbd.Config{Log: s.log, Limits: copyLimits})
	if _, err := nbd.AddExport(server, nbd.ExportConfig{Name: s.config.Name, Size: s.pool.Present().Size(), Alignment: 1}, s.export.adapter); err != nil {
		return nil, err
	}
	var live reservable = s.export.get()
	if k := s.device.served.Load(); k != nil && k.device.Path() == request.UnusedDevice {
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
