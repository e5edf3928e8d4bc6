package gateway

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// serveSnapshot serves a pool whose snapshot "one" starts with "before". Its gateway has no seat to spare.
func serveSnapshot(t *testing.T) (*Gateway, PoolConfig, Remote) {
	newRunDir(t)
	p := newPool(t, "vol", newMember(t), newMember(t))
	g := serve(t, p)
	<-g.Usable()
	holder := findThroughMembers(t, p)
	disk := dial(t, p.Listen[0], "vol")
	check(t, disk.Do(nbdtest.Write, []byte("before"), 0))
	_, err := CreateSnapshot.Call(t.Context(), holder.Socket, "one", nil)
	check(t, err)
	check(t, disk.Do(nbdtest.Write, []byte("after!"), 0))
	return g, p, holder
}

func TestAHolderClonesIntoALargerPool(t *testing.T) {
	_, p, holder := serveSnapshot(t)
	request := CloneRequest{Snapshot: "one", Pool: rmr.CreateConfig{Name: "twin", Size: 2 * poolSize}}
	var done int64
	cloned, err := CloneSnapshot.Call(t.Context(), holder.Socket, request, func(n, _ int64) { done = n })
	check(t, err)
	if !reflect.DeepEqual(cloned.Pool.Members, p.Members) || cloned.Copy.Written != 4096 || len(cloned.Rooms) != 2 || done != poolSize {
		t.Fatalf("after a progress of %d: %+v", done, cloned)
	}

	twin := PoolConfig{Name: "twin", Members: p.Members, Listen: []listen.Addr{{Network: "unix", Address: p.Listen[0].Address + ".twin"}}}
	g := serve(t, twin)
	<-g.Usable()
	if size := g.Remote(0).Status.Size; size != 2*poolSize {
		t.Fatalf("the clone has %d bytes", size)
	}
	expect(t, dial(t, twin.Listen[0], "twin"), []byte("before"), 0)
	expect(t, dial(t, p.Listen[0], "vol"), []byte("after!"), 0)
}

func TestAHolderRefusesBadClones(t *testing.T) {
	g, p, holder := serveSnapshot(t)
	node := p.Members[0]
	for want, request := range map[string]CloneRequest{
		rmr.ErrNoSnapshot.Error(): {"two", rmr.CreateConfig{Name: "twin"}},
		"exists already":          {"one", rmr.CreateConfig{Name: "vol"}},
		"../twin":                 {"one", rmr.CreateConfig{Name: "../twin"}},
		"give a larger size":      {"one", rmr.CreateConfig{Name: "twin", Size: poolSize / 2}},
		"chunk":                   {"one", rmr.CreateConfig{Name: "twin", ChunkSize: -1}},
		"at most 4":               {"one", rmr.CreateConfig{Name: "twin", Members: [][]rtrs.Addr{node, node, node, node, node}}},
		"name both or neither":    {"one", rmr.CreateConfig{Name: "twin", Witness: node}},
		"address":                 {"one", rmr.CreateConfig{Name: "twin", Members: [][]rtrs.Addr{{}}}},
	} {
		_, err := CloneSnapshot.Call(t.Context(), holder.Socket, request, nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", request, err, want)
		}
	}
	if _, err := g.client.Survey(t.Context(), "twin", p.Members); !errors.Is(err, rmr.ErrNoPool) {
		t.Errorf("a pool is left: %v", err)
	}
	expect(t, dial(t, p.Listen[0], "vol"), []byte("after!"), 0)
}

func TestClonesAreBoundedAndEndWithTheGateway(t *testing.T) {
	g, _, holder := serveSnapshot(t)
	runner := g.client.clones
	ended := make(chan error, maxClones)
	occupy := func(pool string) {
		before := runner.count()
		go func() {
			ended <- runner.run(context.Background(), pool, func(ctx context.Context, _ *Client) error {
				<-ctx.Done()
				return ctx.Err()
			})
		}()
		eventually(t, "a clone runs", func() bool { return runner.count() > before })
	}
	requireBusy := func(pool string) {
		t.Helper()
		_, err := CloneSnapshot.Call(t.Context(), holder.Socket, CloneRequest{"one", rmr.CreateConfig{Name: pool}}, nil)
		if !control.Is(err, ErrCloneBusy) {
			t.Fatalf("clone %s: %v", pool, err)
		}
	}
	occupy("twin")
	requireBusy("twin")
	for i := range maxClones - 1 {
		occupy(fmt.Sprint("twin", i))
	}
	requireBusy("another")

	check(t, g.Close())
	for range maxClones {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("a clone has ended with %v", err)
		}
	}
}

func TestTheNodeOfAWitnessGetsNoDataOfAClone(t *testing.T) {
	var origin Status
	origin.Members = []rmr.MemberStatus{{Address: "a:1"}, {Address: "b:1", Witness: true}, {Address: "c:1"}}
	a, b, c := []rtrs.Addr{{Host: "a", Port: 1}}, []rtrs.Addr{{Host: "b", Port: 1}}, []rtrs.Addr{{Host: "c", Port: 1}}
	members, witness, err := nodesForClone(origin)
	check(t, err)
	if !reflect.DeepEqual(members, [][]rtrs.Addr{a, c}) || !reflect.DeepEqual(witness, b) {
		t.Errorf("members %v, witness %v", members, witness)
	}
}
