package gateway

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/nbdclient"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// localMethods are those that name a device or a file of the gateway's host, serve a command that does, or would relay a command again.
var localMethods = []string{string(AttachSnapshot), string(PrepareSnapshot), string(CreateFrozenSnapshot), string(forward), string(GetHolderStatus)}

// anyCall takes a request as it is.
type anyCall = control.Method[json.RawMessage, json.RawMessage]

func findThroughMembers(t *testing.T, p PoolConfig) Remote {
	client, err := NewClient(ClientConfig{}, 1)
	check(t, err)
	t.Cleanup(client.Close)
	relay, err := client.RelayTo(p.Name, p.Members[:1])
	check(t, err)
	t.Cleanup(relay.Close)
	holder, err := relay.Find(t.Context())
	check(t, err)
	return holder
}

func TestEachMethodIsRelayedOrLocal(t *testing.T) {
	newRunDir(t)
	p := newPool(t, "vol", newMember(t))
	g := serve(t, p)
	await(t, g, 0, rmr.Healthy)
	listed := slices.Concat(relayedQuestions, relayedActions, localMethods, []string{string(Overwrite)})
	mux := g.volumes[0].handlers()
	for _, method := range slices.Concat(mux.Methods(), mux.Streams()) {
		if !slices.Contains(listed, method) {
			t.Errorf("add %q to the methods in relay.go or, if it concerns this host, to localMethods", method)
		}
	}
	holder := findThroughMembers(t, p)
	for _, method := range localMethods {
		if _, err := anyCall(method).Call(t.Context(), holder.Socket, json.RawMessage(`"x"`), nil); !control.Is(err, ErrLocalOnly) {
			t.Errorf("%s from another host: %v", method, err)
		}
	}
	if _, err := Overwrite.Open(t.Context(), holder.Socket, OverwriteRequest{}); !control.Is(err, ErrLocalOnly) {
		t.Errorf("%s from another host: %v", Overwrite, err)
	}
}

func TestAnAttachedPoolIsNotOverwrittenFromAnotherHost(t *testing.T) {
	g, _, holder := serveSnapshot(t)
	g.volumes[0].device.served.Store(new(attached))
	defer g.volumes[0].device.served.Store(nil)
	if _, err := OverwriteUnattached.Open(t.Context(), holder.Socket, none{}); !control.Is(err, ErrLocalOnly) {
		t.Fatalf("got %v", err)
	}
}

func TestTheStreamOfASnapshotReachesNoOtherExport(t *testing.T) {
	_, _, holder := serveSnapshot(t)
	for export, reachable := range map[string]bool{"vol@one": true, "vol": false, "": false} {
		sock, err := ReadSnapshot.Open(t.Context(), holder.Socket, "one")
		check(t, err)
		conn, err := nbdclient.Connect(t.Context(), sock, nbdclient.Options{Export: export})
		if (err == nil) != reachable {
			t.Errorf("export %q: %v", export, err)
		}
		if err == nil {
			conn.Close()
		}
	}
}

// The gateway that forwards need not be a standby, so here the holder forwards to itself.
func TestAGatewayForwardsWhatIsRelayedAndNothingElse(t *testing.T) {
	newRunDir(t)
	g := serve(t, newPool(t, "vol", newMember(t)))
	holder, err := await(t, g, 0, rmr.Healthy).Relay().Find(t.Context())
	check(t, err)
	_, err = Grow.Call(t.Context(), holder.Socket, 2*poolSize, nil)
	check(t, err)
	if size := g.Remote(0).Status.Size; size != 2*poolSize {
		t.Fatalf("the size is %d", size)
	}
	if _, err := AttachSnapshot.Call(t.Context(), holder.Socket, "x", nil); !control.Is(err, ErrLocalOnly) {
		t.Fatalf("attach: %v", err)
	}
}

// The commands check their arguments, but another program with the key need not.
func TestRelayedNonsenseLeavesThePoolServing(t *testing.T) {
	newRunDir(t)
	p := newPool(t, "vol", newMember(t), newMember(t))
	g := serve(t, p)
	await(t, g, 0, rmr.Healthy)
	holder := findThroughMembers(t, p)
	const badPath = `{"Scheme":"unix","Host":"../x\n","Port":-1}`
	requests := []string{
		`null`, `-1`, `9223372036854775807`, `"../x\u0000"`, `[]`, `[{}]`, `[` + badPath + `]`,
		`{"Member":-1,"Paths":[{}]}`, `{"Member":1,"Paths":[` + badPath + `]}`, `{"Member":1}`, `{"Repair":true,"Trust":-1}`, `{"Repair":true,"Trust":99}`,
		`{"MinCopies":-1}`, `{"SyncRate":-1}`, `{"SyncDepth":-1}`, `{"Policy":255}`, `{"MaxReconnects":-1}`,
		`{"Space":-1}`, `{"Space":9223372036854775807}`, `{"Full":"x"}`,
	}
	for _, method := range slices.Concat(relayedQuestions, relayedActions) {
		for _, request := range requests {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_, err := anyCall(method).Call(ctx, holder.Socket, json.RawMessage(request), nil)
			s := g.Remote(0).Status
			if ctx.Err() != nil || s.Ended() || control.Is(err, control.ErrWentAway) {
				t.Fatalf("%s %s: %v; %s", method, request, err, s.Summary())
			}
			cancel()
		}
	}
	if s := await(t, g, 0, rmr.Healthy).Status; len(s.Members) != 2 || s.Size != poolSize {
		t.Fatalf("the pool has changed: %+v", s)
	}
}
