package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// lineage is a gateway and its successors, with one pool, and a client that has written to it.
type lineage struct {
	t       *testing.T
	member  *member
	config  Config
	gateway *Gateway
	addr    listen.Addr
	client  *nbdtest.Client
}

func newLineage(t *testing.T, network string) *lineage {
	newRunDir(t)
	l := &lineage{t: t, member: newMember(t)}
	l.config = Config{Pools: []PoolConfig{newPool(t, "vol", l.member)}, Shelf: new(shelf.Shelf)}
	if network == "tcp" {
		l.config.Pools[0].Listen = []listen.Addr{{Network: "tcp", Address: "127.0.0.1:0"}}
	}
	t.Cleanup(func() { l.config.Shelf.Close() })
	l.start()
	l.addr = await(t, l.gateway, 0, rmr.Healthy).Status.Gateway.Listen[0]
	l.client = dial(t, l.addr, "vol")
	check(t, l.client.Do(nbdtest.Write, []byte("kept"), 0))
	return l
}

func (l *lineage) start() { l.gateway = start(l.t, l.config) }

// stop leaves the sockets on a new shelf.
func (l *lineage) stop() {
	l.config.Shelf.Keep()
	_ = l.gateway.Close() // The tests judge what the client sees.
	data, files, err := l.config.Shelf.Pack()
	check(l.t, err)
	l.config.Shelf = new(shelf.Shelf)
	check(l.t, l.config.Shelf.Unpack(data, files))
}

func expectClosed(t *testing.T, c *nbdtest.Client) {
	t.Helper()
	check(t, c.SetDeadline(time.Now().Add(20*time.Second)))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the connection should be closed: %v", err)
	}
}

func TestRestartKeepsConnectionsAndListeners(t *testing.T) {
	for _, network := range []string{"unix", "tcp"} {
		t.Run(network, func(t *testing.T) {
			l := newLineage(t, network)
			takeSnapshot(t, l, "before")
			snapshot := dial(t, l.addr, "vol@before")
			check(t, l.client.Do(nbdtest.Write, []byte("more"), 0))

			l.stop()
			l.start()
			l.stop() // at any point of its start
			early, err := net.Dial(l.addr.Network, l.addr.Address)
			check(t, err)
			defer early.Close()
			l.start()
			expect(t, l.client, []byte("more"), 0)
			check(t, early.SetDeadline(time.Now().Add(time.Minute)))
			_, err = early.Read(make([]byte, 1))
			check(t, err)
			expect(t, snapshot, []byte("kept"), 0)
			expect(t, dial(t, l.addr, "vol"), []byte("more"), 0)

			check(t, l.gateway.Close())
			expectClosed(t, l.client)
			if _, err := os.Stat(l.addr.Address); err == nil {
				t.Error("the inherited socket's file is left behind")
			}
		})
	}
}

func takeSnapshot(t *testing.T, l *lineage, name string) {
	check(t, l.gateway.list()[0].pool.Present().CreateSnapshot(t.Context(), name))
	check(t, l.gateway.list()[0].snapshots.update(t.Context()))
}

func TestRestartOfAMigratableGateway(t *testing.T) {
	l := newLineage(t, "unix")
	check(t, l.gateway.Close())
	l.config.Pools[0].Migratable = true
	l.start()
	_, err := l.gateway.Await(t.Context(), "vol")
	check(t, err)
	client := dial(t, l.addr, "vol")
	for _, data := range []string{"one", "two"} {
		check(t, client.Do(nbdtest.Write, []byte(data), 0))
		l.stop()
		l.start()
		expect(t, client, []byte(data), 0)
	}
}

func TestRestartWaitsForMembers(t *testing.T) {
	l := newLineage(t, "unix")
	l.stop()
	l.member.stop()
	l.start()
	l.stop()
	l.start()
	l.member.start()
	expect(t, l.client, []byte("kept"), 0)
}

func TestRestartClosesConnectionsWhosePromisesWouldBreak(t *testing.T) {
	for name, between := range map[string]func(*lineage){
		"another gateway on this host has held the pool": func(l *lineage) {
			other := serve(l.t, PoolConfig{Name: "vol", Members: l.config.Pools[0].Members})
			await(l.t, other, 0, rmr.Healthy)
			check(l.t, other.Close())
		},
		"another pool has the name": func(l *lineage) {
			l.config.Pools[0].Members = newPool(l.t, "vol", newMember(l.t)).Members
		},
		"the pool is not served": func(l *lineage) { l.config.Pools[0] = newPool(l.t, "other", l.member) },
		"the pool is read-only":  func(l *lineage) { l.config.Pools[0].ReadOnly = true },
		"the address is gone":    func(l *lineage) { l.config.Pools[0].Listen[0].Address = "127.0.0.2:0" },
		"TLS is required":        func(l *lineage) { l.config.TLS = &tls.Config{ClientCAs: x509.NewCertPool()} },
		"the successor stands by": func(l *lineage) {
			await(l.t, serve(l.t, PoolConfig{Name: "vol", Members: l.config.Pools[0].Members}), 0, rmr.Healthy)
			l.config.Pools[0].Standby = true
			l.config.IOTimeout = time.Second
		},
		"the successor is migratable": func(l *lineage) { l.config.Pools[0].Migratable = true },
		"the members stay away": func(l *lineage) {
			l.member.stop()
			l.config.Pools[0].WaitTimeout = time.Millisecond
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLineage(t, "tcp")
			l.stop()
			between(l)
			l.start()
			expectClosed(t, l.client)
			if l.gateway.list()[0].lifecycle.hasEnded() {
				t.Errorf("the successor has ended: %v", l.gateway.Wait())
			}
		})
	}
}

func TestRestartClosesConnectionsWithoutALastFlush(t *testing.T) {
	l := newLineage(t, "unix")
	l.member.stop()
	await(t, l.gateway, 0, rmr.Waiting)
	l.stop()
	expectClosed(t, l.client)
}
