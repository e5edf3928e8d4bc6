package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/rs/zerolog"
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/internal/restart"
)

// rehearsalFlag makes `serve` check its settings and exit. Its value is the version in which the running gateway
// would describe its sockets, and the standard input has that gateway's holdings. Every later release must keep it.
const rehearsalFlag = "rehearse-restart"

func restartFlag() urfave.Flag { return &urfave.IntFlag{Name: rehearsalFlag, Hidden: true} }

// restarter carries the NBD sockets from the last gateway to this one, and on to the next:
// across an exec on SIGUSR2, and through systemd on SIGTERM.
type restarter struct {
	c       *urfave.Context
	log     zerolog.Logger
	program restart.Program
	shelf   *shelf.Shelf
	signals chan os.Signal
	execs   atomic.Bool

	gateway *gateway.Gateway // set before started is closed
	started chan struct{}
}

// newRestarter comes first, so that no signal is missed.
func newRestarter(c *urfave.Context) *restarter {
	r := &restarter{c: c, shelf: new(shelf.Shelf), signals: make(chan os.Signal, 1), started: make(chan struct{})}
	signal.Notify(r.signals, syscall.SIGUSR2)
	return r
}

// inherit gives the gateway its predecessor's sockets. No exec may follow it but that of passOn.
func (r *restarter) inherit(config *gateway.Config) (err error) {
	r.log = config.Log
	config.Shelf = r.shelf
	bundle, executed, err := restart.Inherit()
	if err == nil && bundle.Data != nil {
		err = r.shelf.Unpack(bundle.Data, bundle.Files)
	}
	if err != nil {
		bundle.Close()
		r.log.Error().Err(err).Msg("cannot take over the NBD sockets from before the restart; their clients must connect again")
	}
	if executed {
		// --takeover was meant for the gateway that held the pool at the first start.
		for i := range config.Pools {
			config.Pools[i].Takeover = false
		}
	} else {
		// A stop and a start are how an operator serves a pool again whose end was final.
		r.shelf.SetNotes(shelf.Notes{Tenants: r.shelf.Notes().Tenants})
	}
	r.program, err = restart.ThisProgram()
	return err
}

// follow lets SIGUSR2 take effect. One that came earlier has waited for it.
func (r *restarter) follow(g *gateway.Gateway) {
	r.gateway = g
	close(r.started)
}

// life returns a context that ends when the gateway is to stop, for a restart or for good.
func (r *restarter) life() (context.Context, context.CancelFunc) {
	ctx, stop := context.WithCancel(context.WithoutCancel(r.c.Context))
	go func() {
		defer stop()
		if hasSuccessor := r.awaitStop(ctx); hasSuccessor {
			r.shelf.Keep()
		}
	}()
	return ctx, stop
}

func (r *restarter) awaitStop(ctx context.Context) (hasSuccessor bool) {
	started := r.started
	var signals <-chan os.Signal
	for {
		select {
		case <-started:
			started = nil
			signals = r.signals
			continue
		case <-ctx.Done():
			return false
		case <-r.c.Done():
			return restart.UnderSystemd() // Only systemd knows whether this is a restart.
		case <-signals:
		}
		if err := r.rehearse(r.c.Context, r.gateway.Holdings()); err != nil {
			r.log.Error().Err(err).Msg("not restarting, since the program on disk cannot take over; " +
				"correct its settings or, if it is of release 1, stop the gateway and start it again")
			continue
		}
		r.log.Info().Str("program", string(r.program)).Msg("restarting")
		r.execs.Store(true)
		return true
	}
}

// rehearse asks the program on disk whether it accepts the settings, and can take the sockets.
// Release 1 would hold them open and never answer. It fails here, because it lacks the flag.
func (r *restarter) rehearse(ctx context.Context, holdings gateway.Holdings) error {
	input, err := json.Marshal(holdings)
	if err != nil {
		return err
	}
	args := slices.Clone(os.Args[1:])
	afterCommand := slices.Index(args, r.c.Command.Name) + 1
	args = slices.Insert(args, afterCommand, fmt.Sprintf("--%s=%d", rehearsalFlag, shelf.Version))
	return r.program.Try(ctx, args, input)
}

// answerRehearsal is the other side of rehearse.
func answerRehearsal(c *urfave.Context, config gateway.Config) error {
	if err := shelf.CheckVersion(c.Int(rehearsalFlag)); err != nil {
		return err
	}
	var holdings gateway.Holdings
	if err := json.NewDecoder(os.Stdin).Decode(&holdings); err != nil {
		return fmt.Errorf("the running gateway has not described its sockets: %w", err)
	}
	config.Log = zerolog.Nop() // The running gateway logs the start of the output, which must be the error.
	return gateway.Rehearse(c.Context, config, holdings)
}

// passOn follows the gateway's end. After SIGUSR2 it returns only if it fails.
func (r *restarter) passOn() error {
	defer r.shelf.Close()
	if r.execs.Load() {
		// A handler would lose a request to stop at the exec. The other two would kill a successor that has no handler yet.
		signal.Reset(os.Interrupt, syscall.SIGTERM)
		signal.Ignore(syscall.SIGHUP, syscall.SIGUSR2)
	}
	stopped := r.c.Err() != nil
	switch {
	case stopped && r.shelf.Keeping() && restart.UnderSystemd():
		if err := r.store(); err != nil {
			r.log.Warn().Err(err).Msg("closed the NBD sockets, since the next gateway cannot take them over")
		}
	case !stopped && r.execs.Load():
		if err := r.send(r.program.Exec); err != nil {
			return fmt.Errorf("cannot restart: %w; start the gateway again", err)
		}
	}
	return nil
}

func (r *restarter) store() error {
	if listeners, conns := r.shelf.Count(); listeners+conns == 0 {
		return nil
	}
	if r.program.Replaced() {
		if err := r.rehearse(context.Background(), gateway.Holdings{Listening: r.shelf.Listening()}); err != nil {
			return err
		}
	}
	return r.send(restart.Store)
}

func (r *restarter) send(way func(restart.Bundle) error) error {
	listeners, conns := r.shelf.Count()
	data, files, err := r.shelf.Pack()
	bundle := restart.Bundle{Data: data, Files: files}
	defer bundle.Close()
	if err != nil {
		return err
	}
	r.log.Info().Int("listeners", listeners).Int("connections", conns).Msg("leaving the NBD sockets for the next gateway")
	return way(bundle)
}

// dropInherited closes the predecessor's sockets, for a gateway that cannot start. systemd
// would else keep them, and their clients waiting, for as long as it keeps trying.
func dropInherited() {
	bundle, _, _ := restart.Inherit()
	bundle.Close()
}
