package scrub_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// host is a node with a store of format 1.
type host struct {
	medium *simdisk.Medium
	stalls atomic.Bool // at its next read of the data
}

func (h *host) hook(op simdisk.Op, off, _ int64) error {
	if op != simdisk.OpRead || off != store.DataOffset {
		return nil
	}
	stalls := h.stalls.Swap(false)
	if stalls {
		time.Sleep(time.Minute)
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve returns a healthy pool of two members.
func serve(t *testing.T) (*rmr.Pool, []*host) {
	net := rtrs.NewMemNet(nil, nil)
	var hosts []*host
	var members [][]rtrs.Addr
	for _, name := range []string{"one", "two"} {
		h := &host{medium: simdisk.New(simdisk.Options{})}
		paths := []rtrs.Addr{{Scheme: rtrs.SchemeMem, Host: name, Port: 1}}
		endpoint := rtrs.NewEndpoint(rtrs.Config{Mem: net.Host(name)})
		t.Cleanup(endpoint.Close)
		n, err := node.New(node.Config{Endpoint: endpoint, Listen: paths, Boot: [16]byte{1}, NoChecksums: true})
		must(t, err)
		t.Cleanup(func() { must(t, n.Close()) })
		disk := h.medium.Open(h.hook)
		must(t, node.Label(disk, "vol"))
		must(t, n.Attach("vol", disk))
		must(t, n.Listen())
		hosts = append(hosts, h)
		members = append(members, paths)
	}
	endpoint := rtrs.NewEndpoint(rtrs.Config{Mem: net.Host("gateway")})
	t.Cleanup(endpoint.Close)
	client, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint})
	must(t, err)
	t.Cleanup(client.Close)
	must(t, client.Create(t.Context(), rmr.CreateConfig{Name: "vol", Size: 1 << 20, Members: members}))
	p, err := client.Open(rmr.PoolConfig{Name: "vol", Members: members})
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	time.Sleep(time.Minute)
	return p, hosts
}

func TestUpgradeSumsNothingThatAMemberHasNotCompared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, hosts := serve(t)
		_, err := p.WriteAt([]byte("good"), 0)
		must(t, err)
		time.Sleep(time.Minute)
		hosts[0].medium.Poke([]byte("rot!"), store.DataOffset)

		hosts[1].stalls.Store(true)
		_, err = p.Upgrade(t.Context(), nil)
		if err == nil {
			t.Fatal("the upgrade has finished without member 2")
		}
		time.Sleep(5 * time.Minute)

		// A checksum of the damaged block would object to this.
		hosts[0].medium.Poke([]byte("good"), store.DataOffset)
		result, err := p.Upgrade(t.Context(), nil)
		must(t, err)
		if len(result.Differences) != 0 {
			t.Errorf("%+v", result.Differences)
		}
	})
}
