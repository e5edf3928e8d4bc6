// Package demo runs a gateway, and three members in processes of their own, on
// loopback. It knows nothing of flags or of what is suggested to the user.
package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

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
	// MemberCommand runs [ServeMember] on the folder that is added as its last argument.
	MemberCommand []string
}

// Run serves the pool until ctx ends, and calls ready once it can be used.
func Run(ctx context.Context, c Config, ready func(gateway.Status)) error {
	var all []*member
	var addrs [][]rtrs.Addr
	fresh := true
	for id := 1; id <= members; id++ {
		m := &member{id: id, config: c, log: c.Log.With().Int("member", id).Logger()}
		if err := m.start(); err != nil {
			return fmt.Errorf("demo member %d: %w", id, err)
		}
		defer m.stop()
		all = append(all, m)
		addrs = append(addrs, loopback(m.process.port))
		_, err := os.Stat(c.Store(id))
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
	var revivers sync.WaitGroup
	defer revivers.Wait()
	serving, stopReviving := context.WithCancel(ctx)
	defer stopReviving()
	select {
	case <-g.Usable():
		r := g.Remote(0)
		for _, m := range all {
			m.announce(serving, r)
			revivers.Go(func() { m.revive(serving, r) })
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
