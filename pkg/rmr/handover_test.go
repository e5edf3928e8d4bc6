package rmr_test

import (
	"errors"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestAStandbyNamesTheHolderAndFollowsIt(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		holder := c.serve(0)
		data := pattern(1, chunk)
		c.write(holder, data, 0)
		standby := c.open(c.gateway(), rmr.PoolConfig{Standby: true, WaitTimeout: time.Second})
		time.Sleep(time.Minute)
		if s := standby.Status(); s.State != rmr.Waiting || !s.Standby || s.Holder != holder.Status().Holder || s.Size != poolSize {
			c.Fatalf("%+v", s)
		}
		c.refused(standby.Recover(ctx, 1), "standing by")
		c.must(holder.Close())
		c.must(standby.Wait(ctx))
		c.expect(standby, data, 0)
	})
}

func TestOnlyAMigratableHolderHandsOver(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		holder := c.serve(0)
		other := c.open(c.gateway(), rmr.PoolConfig{Migratable: true})
		_, err := other.ReadAt(make([]byte, 512), 0)
		if !errors.Is(err, rmr.ErrHeld) {
			c.Fatal(err)
		}
		c.refused(err, "not migratable")
		c.write(holder, pattern(1, chunk), 0)
	})
}

func TestOnlyARequestMovesAPool(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.create(0)
		asked := make(chan struct{})
		holder := c.open(c.gateway(), rmr.PoolConfig{Migratable: true, OnHandOver: func() { close(asked) }})
		c.await(holder, rmr.Healthy)
		data := pattern(1, chunk)
		c.write(holder, data, 0)
		other := c.open(c.gateway(), rmr.PoolConfig{Migratable: true})
		time.Sleep(time.Minute)
		c.expect(holder, data, 0)

		c.expect(other, data, 0)
		<-asked
		if err := holder.Ended(ctx); !errors.Is(err, rmr.ErrHandedOver) {
			c.Fatal(err)
		}
	})
}
