package gateway

import (
	"context"

	"github.com/rmr-nbd/rmr/internal/gateway/storage"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// servedPool is a pool for as long as a volume lives. Behind a migratable one,
// the [rmr.Pool] is replaced after each hand-over.
type servedPool interface {
	storage.Target
	// Present is the pool for one command. It must not be kept.
	Present() *rmr.Pool
	Status() rmr.Status
	// Wait returns when clients can be let in, or why they never will be.
	Wait(ctx context.Context) error
	// Ended and Close are as in [rmr.Pool].
	Ended(ctx context.Context) error
	Close() error
}

// fixedPool is opened once.
type fixedPool struct{ *rmr.Pool }

func (f fixedPool) Present() *rmr.Pool { return f.Pool }

// openPool sets v.pool and, if that is migratable, v.migration.
func (v *volume) openPool(client *Client, c rmr.PoolConfig) error {
	if v.config.Migratable {
		c.Timeline = v.inheritClients()
		c.HasClients = v.export.hasClients
		m, err := openMigratable(client, c, v.log)
		if err != nil {
			return err
		}
		v.pool = m
		v.migration = m
		return nil
	}
	pool, err := client.Open(c)
	if err != nil {
		return err
	}
	v.pool = fixedPool{pool}
	return nil
}

// onPresent makes a command of a pool's method.
func onPresent[R any](v *volume, method func(*rmr.Pool, context.Context, R) error) func(context.Context, R) error {
	return func(ctx context.Context, request R) error { return method(v.pool.Present(), ctx, request) }
}
