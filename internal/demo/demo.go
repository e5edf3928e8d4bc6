// Package demo runs three members and a gateway in one process, on loopback. It
// knows nothing of flags or printing.
package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Pool is the name of the demo's pool.
const Pool = "demo"

const members = 3

// Config describes a demo.
type Config struct {
	Dir      string // holds a folder for each member
	Size     int64  // of a pool that does not exist yet
	Listen   []listen.Addr
	Insecure bool
	Log      zerolog.Logger
}

// Run serves the pool until ctx ends, and calls ready once it can be used.
func Run(ctx context.Context, c Config, ready func(gateway.Status)) error {
	var all []*member
	var addrs [][]rtrs.Addr
	fresh := true
	for id := 1; id <= members; id++ {
		dir := filepath.Join(c.Dir, "member"+strconv.Itoa(id))
		quiet := c.Log.Level(max(c.Log.GetLevel(), zerolog.WarnLevel))
		m, err := startMember(dir, quiet.With().Int("stord", id).Logger())
		if err != nil {
			return fmt.Errorf("demo member %d: %w", id, err)
		}
		defer m.Close()
		all = append(all, m)
		addrs = append(addrs, m.Addrs())
		_, err = os.Stat(filepath.Join(dir, Pool+".rmr"))
		fresh = fresh && errors.Is(err, os.ErrNotExist)
	}
	if fresh {
		if err := create(ctx, c.Size, addrs); err != nil {
			return err
		}
	}
	g, err := gateway.Start(ctx, gateway.Config{
		ClientConfig: gateway.ClientConfig{Log: c.Log}, Insecure: c.Insecure,
		Pools: []gateway.PoolConfig{{Name: Pool, Members: addrs, Listen: c.Listen}},
	})
	if err != nil {
		return err
	}
	select {
	case <-g.Usable():
		r := g.Remote(0)
		for i, m := range all {
			if err := m.announce(ctx, r, i+1); err != nil && ctx.Err() == nil {
				c.Log.Warn().Err(err).Msg("a member has a new port, and its peers may not find it")
			}
		}
		if len(r.Status.Gateway.Listen) > 0 {
			ready(r.Status)
		}
	case <-g.Done():
	}
	return g.Wait()
}

func create(ctx context.Context, size int64, addrs [][]rtrs.Addr) error {
	client, err := gateway.NewClient(gateway.ClientConfig{Log: zerolog.Nop()}, 1)
	if err != nil {
		return err
	}
	defer client.Close()
	// Ctrl-C must not leave half a pool for the next run.
	return client.Create(context.WithoutCancel(ctx), rmr.CreateConfig{Name: Pool, Size: size, Members: addrs})
}
