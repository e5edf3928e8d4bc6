//go:build integration

package releases

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const futureFeature = "time-travel"

// requireOfGateways installs the next view on every member, as a later gateway
// would that turns a feature on. The members must have joined.
func requireOfGateways(p *rig.Pool, feature wire.Features) {
	h := p.Host
	endpoint := rtrs.NewEndpoint(rtrs.Config{})
	defer endpoint.Close()
	dialer := &link.Dialer{Endpoint: endpoint, Runtime: sched.OrSystem(nil)}
	defer dialer.Close()
	monitor := new(sched.Monitor)
	monitor.Init(dialer.Runtime)

	for _, m := range p.Members {
		member, err := dialer.Get(m.Addr())
		h.Must(err)
		call := func(header wire.Header, body, answer wire.Message) {
			monitor.Lock()
			defer monitor.Unlock()
			h.Must(member.Do(monitor, &link.Call{Header: header, Body: body, Answer: answer, Timeout: rig.Patience}))
		}
		var report wire.Report
		call(wire.Header{Op: wire.OpProbe}, &wire.Probe{Name: p.Name}, &report)
		view := report.State.View
		view.ID.Seq++
		view.GatewayNeeds = feature
		call(wire.Header{Op: wire.OpInstall, Store: report.Store, View: view.ID}, &view, &wire.Health{})
	}
}

func readStores(p *rig.Pool) (stores [][]byte) {
	for _, m := range p.Members {
		content, err := os.ReadFile(m.File(p.Name))
		p.Host.Must(err)
		stores = append(stores, content)
	}
	return stores
}

func unchanged(p *rig.Pool, before [][]byte) bool {
	return slices.EqualFunc(before, readStores(p), bytes.Equal)
}

func restartMembers(p *rig.Pool, host *rig.Rig) {
	for _, m := range p.Members {
		m.Stop()
		m.Host = host
		m.Start()
	}
}

func TestPoolWithNeedsIsRefusedUnchanged(t *testing.T) {
	oldBin, err := rig.BuildRevision(".", rig.Release1)
	if err != nil {
		t.Fatal(err)
	}
	bin := t.TempDir()
	today := rig.New(t, bin, "")
	today.Must(rig.Build(bin))
	old := today.With(oldBin)

	// Without a need, release 1 takes the stores and the pool, and the comparison sees that it has.
	// Its own daemons make the stores, so these have format 1.
	p := today.Create("vol", 1<<20, old.Stords(2))
	before := readStores(p)
	p.From(old).Serve().Gateway.Stop()
	if unchanged(p, before) {
		t.Fatal("serving the pool has not changed its stores")
	}

	restartMembers(p, today)
	p.Serve()
	today.Must(p.Connect().WriteFUA(bytes.Repeat([]byte("data"), 1024), 0))
	p.Gateway.Stop()
	requireOfGateways(p, futureFeature)
	restartMembers(p, today) // so that the need comes from the disk
	before = readStores(p)
	expectUnchanged := func(by string) {
		t.Helper()
		if !unchanged(p, before) {
			t.Fatalf("%s has changed a store", by)
		}
	}

	// A gateway of release 1 goes on waiting, whatever its operator tries.
	const tooOld = "protocol versions 2 to 2, and this gateway 1"
	gateway := p.From(old).Launch("--takeover").Gateway
	gateway.Await(tooOld)
	old.Expect(1, tooOld, "rmr-nbd", "recover", "vol", "--from", "1", "--yes")
	p.From(old).AwaitState("waiting")
	gateway.Kill()
	expectUnchanged("release 1's gateway")
	members := rig.MemberFlags(p.Members...)
	old.Expect(1, tooOld, append([]string{"rmr-nbd", "delete", "vol", "--yes"}, members...)...)
	expectUnchanged("release 1's delete")

	gateway = p.Launch("--takeover").Gateway
	gateway.Await("needs a gateway with the feature .*" + futureFeature)
	if status := gateway.Wait(); status != 3 {
		t.Errorf("today's gateway ends with status %d, after which systemd would start it again", status)
	}
	expectUnchanged("today's gateway")

	restartMembers(p, old)
	for _, m := range p.Members {
		if store := m.Status().Stores[0]; !strings.Contains(store.Problem, "feature") {
			t.Errorf("release 1's rmr-stord says of the store: %+v", store)
		}
	}
	gateway = p.From(old).Launch("--takeover").Gateway
	gateway.Await("use a later release")
	gateway.Kill()
	old.Expect(1, "will not be overwritten", append([]string{"rmr-nbd", "create", "vol", "--size", "1M"}, members...)...)
	restartMembers(p, today)
	expectUnchanged("release 1's rmr-stord")
}
