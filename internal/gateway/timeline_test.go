package gateway

import (
	"testing"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// disaster is a migratable gateway whose client has flushed a write that the survivor lacks.
type disaster struct {
	*lineage
	survivor *member
}

func newDisaster(t *testing.T) disaster {
	newRunDir(t)
	d := disaster{&lineage{t: t, member: newMember(t)}, newMember(t)}
	p := newPool(t, "vol", d.survivor, d.member)
	p.Migratable = true
	d.config = Config{Pools: []PoolConfig{p}, Shelf: new(shelf.Shelf)}
	t.Cleanup(func() { d.config.Shelf.Close() })
	d.start()
	await(t, d.gateway, 0, rmr.Healthy)
	d.addr = p.Listen[0]
	d.client = dial(t, d.addr, "vol")
	check(t, d.client.Do(nbdtest.Write|nbdtest.FUA, []byte("old"), 0))
	d.survivor.stop()
	check(t, d.client.Do(nbdtest.Write|nbdtest.FUA, []byte("new"), 0))
	return d
}

// handOver moves the pool to another gateway, which then stops.
func (d disaster) handOver() {
	p := d.config.Pools[0]
	p.Listen = []listen.Addr{{Network: "unix", Address: d.addr.Address + "2"}}
	other := serve(d.t, p)
	_, err := other.Await(d.t.Context(), "vol")
	check(d.t, err)
	expect(d.t, dial(d.t, p.Listen[0], "vol"), []byte("new"), 0)
	eventually(d.t, "the first gateway has seen the holder", func() bool {
		s := d.gateway.Remote(0).Status
		return s.Standby && s.Holder != ""
	})
	check(d.t, other.Close())
}

func (d disaster) recover() {
	d.member.stop()
	d.survivor.start()
	command := serve(d.t, PoolConfig{Name: "vol", Members: d.config.Pools[0].Members})
	check(d.t, command.list()[0].pool.Present().Recover(d.t.Context(), 1))
	check(d.t, command.Close())
}

func (d disaster) expectLoss() {
	got := make([]byte, 3)
	if err := d.client.Do(nbdtest.Read, got, 0); err == nil {
		d.t.Fatalf("a client that has flushed %q reads %q", "new", got)
	}
	wantIs(d.t, d.gateway.Wait(), rmr.ErrDataLost)
}

func TestARecoveryAfterAHandOverFailsTheClients(t *testing.T) {
	d := newDisaster(t)
	d.handOver()
	d.recover()
	d.expectLoss()
}

func TestARecoveryDuringARestartFailsMigratableClients(t *testing.T) {
	d := newDisaster(t)
	d.stop()
	d.recover()
	d.start()
	d.expectLoss()
}

func TestAMigratableGatewayWithoutClientsOutlivesARecovery(t *testing.T) {
	d := newDisaster(t)
	d.handOver()
	check(t, d.client.Close())
	d.recover()
	eventually(t, "the gateway has seen the recovery", func() bool {
		s := d.gateway.Remote(0).Status
		return len(s.View) > len("4294967296") || s.Ended()
	})
	client := dial(t, d.addr, "vol")
	expect(t, client, []byte("old"), 0)

	// That recovery is behind the new client.
	d.stop()
	d.start()
	expect(t, client, []byte("old"), 0)
}
