package main

import (
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/rs/zerolog"
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
)

// reloader makes a gateway follow its config file, on SIGHUP.
type reloader struct {
	c       *urfave.Context
	hangups chan os.Signal
	file    *settings.Follower    // nil if the pools are named on the command line
	failure atomic.Pointer[error] // of the last reload
}

// newReloader comes before the file is first read, so that no later change is missed.
func newReloader(c *urfave.Context) *reloader {
	r := &reloader{c: c, hangups: make(chan os.Signal, 1)}
	signal.Notify(r.hangups, syscall.SIGHUP)
	return r
}

// firstConfig returns the config for these pools or, without any, for all in the file.
func (r *reloader) firstConfig(pools []string) (config gateway.Config, err error) {
	if len(pools) > 0 {
		return settings.Gateway(r.c, pools)
	}
	r.file, config, err = settings.Follow(r.c)
	if err == nil && len(config.Pools) == 0 {
		config.Log.Warn().Str("file", settings.File(r.c)).Msg("no pool to serve yet; add a table [pool.NAME] to the file, and send SIGHUP")
	}
	return config, err
}

func (r *reloader) run(g *gateway.Gateway, log zerolog.Logger) {
	for {
		select {
		case <-g.Done():
			return
		case <-r.hangups:
		}
		if r.file == nil {
			log.Warn().Msg("SIGHUP changes nothing, since the pools are named on the command line; `rmr-nbd serve` without names follows the config file")
			continue
		}
		err := r.reload(g, log)
		r.failure.Store(&err)
		if err != nil {
			log.Error().Err(err).Msg("the reload has failed")
		}
	}
}

func (r *reloader) reload(g *gateway.Gateway, log zerolog.Logger) error {
	pools, err := r.file.Pools()
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	changes, err := g.Apply(r.c.Context, pools)
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	for _, pool := range changes.Outdated {
		log.Warn().Str("pool", pool).Msg("the pool keeps its old settings while it is served; to apply the new ones, restart the gateway")
	}
	log.Info().Strs("added", changes.Added).Strs("removed", changes.Removed).Msg("reloaded the config file")
	return changes.Failed
}

// complaint begins the status line, until a reload succeeds.
func (r *reloader) complaint() string {
	err := r.failure.Load()
	if err == nil || *err == nil {
		return ""
	}
	return fmt.Sprintf("the reload has failed: %.300s; ", (*err).Error())
}
