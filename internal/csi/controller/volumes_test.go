package controller

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestRepeatedCreation(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	id := c.mustCreate(claim("vol", 4*mib, "maxIOPS=500", "maxBandwidth=10M", "minCopies=2"))
	s := c.status("vol")
	if s.MaxIOPS != 500 || s.MaxBandwidth != 10*mib || s.MinCopies != 2 || s.Size != 4*mib || !s.Members[2].Witness || s.Holder != "" {
		t.Fatalf("the pool is not as its class says: %+v", s)
	}
	c.restart()
	if again := c.mustCreate(claim("vol", mib, " MAXiops = 500", "maxBandwidth=10Mi", "minCopies=2", "copies=2")); again != id {
		t.Fatalf("the repeat has made %s beside %s", again, id)
	}
	c.refused(c.tryCreate(claim("vol", 8*mib)), codes.AlreadyExists, "another size")
	c.refused(c.tryCreate(claim("vol", 4*mib)), codes.AlreadyExists, "other parameters")
	c.refused(c.tryCreate(copyOf(id, "vol", 4*mib)), codes.AlreadyExists, "another source")
	c.wantStores("0/vol", "1/vol", "2/vol")
}

func TestAnIDNamesOnlyItsOwnPool(t *testing.T) {
	c := newCluster(t, "", "")
	old := c.mustCreate(claim("vol", mib))
	c.must(c.tryDelete(old))
	c.wantStores()
	later := c.mustCreate(claim("vol", mib))
	c.must(c.tryDelete(old))
	c.refused(c.tryPublish(old, "a", alone), codes.NotFound, "no volume")

	c.must(c.admin.Create(c.ctx(), rmr.CreateConfig{Name: "pvc-admins", Size: mib, Members: c.addresses()}))
	forged := csi.VolumeID{Pool: "pvc-admins", ID: c.status("pvc-admins").ID}.String()
	c.refused(c.tryCreate(claim("pvc-admins", mib)), codes.AlreadyExists, "has not made")
	c.refused(c.tryPublish(forged, "a", alone), codes.NotFound, "not made by this driver")
	c.must(c.tryDelete(forged))
	c.sweepTwice()
	c.wantStores("0/vol", "1/vol", "0/pvc-admins", "1/pvc-admins")
	if got := c.volumeIDs(); !slices.Equal(got, []string{later}) {
		t.Fatalf("the volumes are %q, want only %s", got, later)
	}
}

func (c *cluster) sweepTwice() {
	c.sweeper.sweep(c.ctx())
	c.sweeper.sweep(c.ctx())
}

func TestBadRequestsMakeNothing(t *testing.T) {
	c := newCluster(t, "a", "b")
	multiNodeMount := claim("vol", mib)
	multiNodeMount.VolumeCapabilities = append(multiNodeMount.VolumeCapabilities, mount("ext4", shared))
	tinyXFS := claim("vol", mib)
	tinyXFS.VolumeCapabilities = []*spec.VolumeCapability{mount("xfs", alone)}
	tinyXFS.CapacityRange.LimitBytes = 100 * mib

	c.refused(c.tryCreate(multiNodeMount), codes.InvalidArgument, "only one node")
	c.refused(c.tryCreate(tinyXFS), codes.OutOfRange, "needs at least 314572800")
	c.refused(c.tryCreate(claim("a\x00b", mib)), codes.InvalidArgument, "control character")
	c.refused(c.tryCreate(claim("vol", 65<<40)), codes.OutOfRange, "at most 64 TiB")
	c.refused(c.tryCreate(claim("vol", mib, "replicas=2")), codes.InvalidArgument, "replicas")
	c.refused(c.tryCreate(claim("vol", mib, "copies=3")), codes.ResourceExhausted, "only 2 can take one")
	c.refused(c.tryCreate(claim("vol", mib, "witness=true")), codes.ResourceExhausted, "a third node")
	c.refused(c.tryCreate(claim("vol", mib, "zones=a,x")), codes.ResourceExhausted, "in the zones a, x")
	c.wantStores()

	name := "../$(reboot) ünï\n" + strings.Repeat("x", 100)
	c.mustCreate(claim(name, mib, "copies=1", "zones=b"))
	c.wantStores("1/" + csi.PoolName(name))
}

func TestACopyIsNearItsFirstPod(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	for _, zone := range []string{"c", "b"} {
		r := claim("in-"+zone, mib, "copies=1")
		r.AccessibilityRequirements = &spec.TopologyRequirement{Preferred: []*spec.Topology{csi.Topology(zone), csi.Topology("a")}}
		answer, err := c.CreateVolume(c.ctx(), r)
		if err != nil || answer.GetVolume().GetAccessibleTopology() != nil {
			t.Fatalf("got %v and %v, want a volume that every host may use", answer, err)
		}
	}
	c.wantStores("2/in-c", "1/in-b")
}

func TestABurstOfClaimsAndItsPages(t *testing.T) {
	const claims, perPage = 30, 7
	c := newCluster(t, "", "", "")
	var calls sync.WaitGroup
	failures := make([]error, 2*claims)
	for i := range failures {
		calls.Go(func() { failures[i] = c.tryCreate(claim(fmt.Sprint("vol", i/2), 64*mib, "copies=1")) })
	}
	calls.Wait()
	c.must(errors.Join(failures...))
	onNode := map[byte]int{}
	for _, store := range c.stores() {
		onNode[store[0]]++
	}
	if len(c.stores()) != claims || min(onNode['0'], onNode['1'], onNode['2']) < claims/6 {
		t.Fatalf("the stores are %q, want %d that are spread over the nodes", c.stores(), claims)
	}

	// The last entry of each page is deleted before the next is asked for.
	want := c.volumeIDs()
	var got []string
	for token := ""; token != "" || got == nil; {
		answer, err := c.ListVolumes(c.ctx(), &spec.ListVolumesRequest{MaxEntries: perPage, StartingToken: token})
		c.must(err)
		if len(answer.GetEntries()) != min(perPage, claims-len(got)) {
			t.Fatalf("after %d entries a page has %d", len(got), len(answer.GetEntries()))
		}
		for _, e := range answer.GetEntries() {
			got = append(got, e.GetVolume().GetVolumeId())
		}
		c.must(c.tryDelete(got[len(got)-1]))
		token = answer.GetNextToken()
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the pages have %q, want %q", got, want)
	}
}

func TestCreationWhileNodesAreDown(t *testing.T) {
	c := newCluster(t, "a", "b", "c", "d")
	request := claim("vol", mib, "zones=a,b,c")
	id := c.mustCreate(request)
	c.mustCreate(claim("pair", mib, "zones=a,b"))
	stores := c.stores()

	c.setDown(0, 1)
	c.refused(c.tryCreate(claim("pair", mib, "zones=a,b")), codes.Unavailable, "may exist already")
	c.setDown(0)
	if again := c.mustCreate(request); again != id {
		t.Fatalf("the repeat has made %s beside %s", again, id)
	}
	c.refused(c.tryCreate(claim("wide", mib, "copies=4")), codes.Unavailable, "only 3 can take one")
	c.mustCreate(claim("new", mib))
	c.wantStores(append(stores, "1/new", "2/new", "3/new")...)
}

func TestDeletionWhileNodesAreDown(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	id := c.mustCreate(claim("vol", mib, "zones=a,b"))
	elsewhere := c.mustCreate(claim("other", mib, "copies=1", "zones=c"))
	c.setDown(0, 1)
	c.refused(c.tryDelete(id), codes.Unavailable, "cannot tell")
	c.refused(c.tryUnpublish(id, "a"), codes.Unavailable, "cannot tell")
	c.must(c.tryDelete(elsewhere))
	c.setDown(1)
	c.refused(c.tryDelete(id), codes.Unavailable, "member 2")
	c.wantStores("0/vol", "1/vol")
	c.setDown()
	c.must(c.tryDelete(id))
	c.wantStores()
}

func TestAVolumeMovesToAnotherHost(t *testing.T) {
	c := newCluster(t, "", "", "")
	id := c.mustCreate(claim("vol", mib))
	first := c.use(id, "a")
	c.must(first.write("first"))
	c.must(c.tryPublish(id, "a", alone))
	c.refused(c.tryPublish(id, "a", shared), codes.AlreadyExists, "another access mode")
	c.refused(c.tryPublish(id, "b", alone), codes.FailedPrecondition, "published to a")
	c.refused(c.tryDelete(id), codes.FailedPrecondition, "published to a")
	c.must(c.tryUnpublish(id, "b"))
	c.must(first.write("undisturbed"))
	got, err := c.ControllerGetVolume(c.ctx(), &spec.ControllerGetVolumeRequest{VolumeId: id})
	if err != nil || !slices.Equal(got.GetStatus().GetPublishedNodeIds(), []string{csi.NodeID("a")}) {
		t.Fatalf("got %v and %v, want it published to a", got, err)
	}

	// A storage node has died with the host, whose gateway is still running.
	c.setDown(0)
	c.must(c.tryUnpublish(id, "a"))
	c.must(c.tryUnpublish(id, "a"))
	if first.write("late") == nil {
		t.Fatal("a host that was unpublished has acknowledged a write")
	}
	if _, err := c.stage(id, "a", false); !errors.Is(err, rmr.ErrNotAssigned) {
		t.Fatalf("staging it there again: %v", err)
	}
	c.use(id, "b").wantData("undisturbed")
}

func TestAPoolIsKeptForAGatewayThatIsAway(t *testing.T) {
	c := newCluster(t, "", "")
	id := c.mustCreate(claim("vol", mib))
	c.use(id, "a").stop()
	view := c.status("vol").View
	c.must(c.tryPublish(id, "a", alone))
	c.must(c.tryUnpublish(id, "b"))
	_, err := c.trySnapshot(id, "s")
	c.refused(err, codes.Unavailable, "host a")
	if err := c.admin.Delete(c.ctx(), "vol", c.addresses(), false); !errors.Is(err, rmr.ErrAssigned) {
		t.Fatalf("deleting an assigned pool by hand: %v", err)
	}
	if now := c.status("vol").View; now != view {
		t.Fatalf("the view has gone from %s to %s, which fences the host's device", view, now)
	}
	c.must(c.admin.Delete(c.ctx(), "vol", c.addresses(), true))
	c.wantStores()
}

func TestASharedVolume(t *testing.T) {
	c := newCluster(t, "", "")
	id := c.mustCreate(claim("vol", mib))
	c.must(c.tryPublish(id, "a", shared))
	a, err := c.stage(id, "a", true)
	c.must(err)
	c.must(a.write("from a"))
	reader := &spec.ControllerPublishVolumeRequest{VolumeId: id, NodeId: csi.NodeID("b"), VolumeCapability: block(shared), Readonly: true}
	answer, err := c.ControllerPublishVolume(c.ctx(), reader)
	c.must(err)
	told, err := csi.ParsePublishContext(answer.GetPublishContext())
	if err != nil || !told.Shared || !told.ReadOnly || fmt.Sprint(told.Members) != fmt.Sprint(c.addresses()) {
		t.Fatalf("the node is told %+v, %v", told, err)
	}
	c.must(c.tryPublish(id, "c", shared))
	c.must(c.tryPublish(id, "d", shared))
	c.refused(c.tryPublish(id, "b", shared), codes.AlreadyExists, "readonly")
	c.refused(c.tryPublish(id, "e", shared), codes.FailedPrecondition, "at most 4")
	c.refused(c.tryPublish(id, "e", alone), codes.FailedPrecondition, "published to a")

	b, err := c.stage(id, "b", true)
	c.must(err)
	b.wantData("from a")
	c.must(c.tryUnpublish(id, "a"))
	if a.write("late") == nil {
		t.Fatal("a host that was unpublished has acknowledged a write")
	}
	b.wantData("from a")
	_, err = c.ControllerUnpublishVolume(c.ctx(), &spec.ControllerUnpublishVolumeRequest{VolumeId: id})
	c.must(err)
	if hosts := c.status("vol").Assignees; hosts != nil {
		t.Fatalf("it is still assigned to %q", hosts)
	}
}

func TestExpansion(t *testing.T) {
	c := newCluster(t, "", "")
	id := c.mustCreate(claim("vol", 4*mib, "snapshotSpace=50%"))
	expand := func(required, want, wantSpace int64) {
		t.Helper()
		answer, err := c.ControllerExpandVolume(c.ctx(), &spec.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: &spec.CapacityRange{RequiredBytes: required}})
		c.must(err)
		if s := c.status("vol"); answer.GetCapacityBytes() != want || s.Size != want || s.SnapshotSpace != wantSpace {
			t.Fatalf("the answer is %v, and the pool has %d bytes and %d for snapshots; want %d and %d", answer, s.Size, s.SnapshotSpace, want, wantSpace)
		}
	}
	expand(8*mib-1, 8*mib, 0)
	u := c.use(id, "a")
	c.must(u.write("before"))
	snapshot := c.mustSnapshot(id, "s")
	c.must(u.write("after"))
	expand(32*mib, 32*mib, 16*mib)
	expand(16*mib, 32*mib, 16*mib)
	u.wantData("after")
	c.wantVolumeData(c.mustCreate(copyOf(snapshot, "restored", 8*mib)), "before")
}

// healthOf returns the reasons that both calls give.
func (c *cluster) healthOf(id string) string {
	c.Helper()
	reasons := func(h *spec.VolumeHealth) (all []string) {
		for _, e := range h.GetHealthStatuses() {
			all = append(all, e.GetStatus().String()+":"+e.GetReason())
		}
		return all
	}
	one, err := c.ControllerGetVolumeHealth(c.ctx(), &spec.ControllerGetVolumeHealthRequest{VolumeId: id})
	c.must(err)
	got := reasons(one.GetVolumeHealth())
	list, err := c.ControllerListVolumeHealth(c.ctx(), &spec.ControllerListVolumeHealthRequest{})
	if err != nil {
		return strings.Join(append(got, "and no list"), " ")
	}
	var listed []string
	for _, h := range list.GetEntries() {
		if h.GetVolumeId() == id {
			listed = reasons(h)
		}
	}
	if !slices.Equal(listed, got) {
		return fmt.Sprint(got, " but listed with ", listed)
	}
	return strings.Join(got, " ")
}

func TestHealth(t *testing.T) {
	c := newCluster(t, "", "", "")
	id := c.mustCreate(claim("vol", mib, "copies=3"))
	view := c.status("vol").View
	for _, step := range []struct {
		down []int
		want string
	}{
		{nil, ""},
		{[]int{0}, "DEGRADED:MemberTrouble"},
		{[]int{0, 1}, "INACCESSIBLE:TooFewMembers DEGRADED:MemberTrouble"},
		{[]int{0, 1, 2}, "INACCESSIBLE:NoMemberAnswers and no list"},
		{nil, ""},
	} {
		c.setDown(step.down...)
		if got := c.healthOf(id); got != step.want {
			t.Fatalf("with the nodes %d down its health is %q, want %q", step.down, got, step.want)
		}
	}
	if now := c.status("vol").View; now != view {
		t.Fatalf("asking has changed the view from %s to %s", view, now)
	}
}

func TestCallsOnOneVolumeExcludeEachOther(t *testing.T) {
	c := newCluster(t, "")
	id := c.mustCreate(claim("vol", mib, "copies=1"))
	parsed, err := csi.ParseVolumeID(id)
	c.must(err)
	c.must(c.withVolume(context.Background(), parsed, func(volume) error {
		c.refused(c.tryDelete(id), codes.Aborted, "under way")
		c.refused(c.tryPublish(id, "a", alone), codes.Aborted, "under way")
		c.refused(c.tryCreate(claim("vol", mib, "copies=1")), codes.Aborted, "under way")
		return c.tryCreate(claim("other", mib, "copies=1"))
	}))
	c.must(c.tryDelete(id))
}

// TestRemainsOnANodeThatWasDown has a creation given up on a node, and made again elsewhere.
func TestRemainsOnANodeThatWasDown(t *testing.T) {
	c := newCluster(t, "", "", "")
	properties := map[string]string{stateProperty: string(stateCreating)}
	c.must(c.admin.Create(c.ctx(), rmr.CreateConfig{Name: "vol", Size: mib, Members: c.addresses()[:1], Properties: properties}))
	c.setDown(0)
	id := c.mustCreate(claim("vol", mib))
	c.setDown()
	if again := c.mustCreate(claim("vol", mib)); again != id || !slices.Equal(c.volumeIDs(), []string{id}) {
		t.Fatalf("the repeat has returned %s, and the volumes are %q; want only %s", again, c.volumeIDs(), id)
	}
	c.mustSnapshot(id, "s")
	c.sweeper.sweep(c.ctx())
	c.wantStores("0/vol", "1/vol", "2/vol")
	c.sweeper.sweep(c.ctx())
	c.wantStores("1/vol", "2/vol")
}

func TestAStaleMembersWordDeletesNothing(t *testing.T) {
	c := newCluster(t, "", "")
	c.mustCreate(claim("vol", mib))
	stale := volume{Status: c.status("vol"), nodes: c.addresses()}
	stale.Properties[stateProperty] = string(stateCreating)
	if err := c.destroy(c.ctx(), stale); !errors.Is(err, errChanged) {
		t.Fatalf("deleting it: %v", err)
	}
	c.wantStores("0/vol", "1/vol")
}

func TestCallsShareTheirSessions(t *testing.T) {
	c := newCluster(t, "", "", "")
	lifeOfAVolume := func() (dialled int64) {
		id := c.mustCreate(claim("vol", mib))
		c.must(c.tryPublish(id, "a", alone))
		c.must(c.tryUnpublish(id, "a"))
		c.must(c.tryDeleteSnapshot(c.mustSnapshot(id, "s")))
		c.must(c.tryDelete(id))
		for _, n := range c.storage {
			dialled += n.dialled.Load()
		}
		return dialled
	}
	if first, second := lifeOfAVolume(), lifeOfAVolume(); second != first {
		t.Fatalf("a second volume has taken %d more connections", second-first)
	}
}

// TestARepeatTrustsNoLoneMember has one member say that the volume is finished, which may never have been committed.
func TestARepeatTrustsNoLoneMember(t *testing.T) {
	c := newCluster(t, "", "")
	c.mustCreate(claim("vol", mib))
	c.setDown(1)
	c.broker.Patience = 100 * time.Millisecond
	c.refused(c.tryCreate(claim("vol", mib)), codes.Unavailable, "pool vol")
}

func TestAStoreThatCannotBeOpenedIsNotGone(t *testing.T) {
	c := newCluster(t, "", "")
	id := c.mustCreate(claim("vol", mib))
	move := func(node int, from, to string) {
		c.setDown(node)
		dir := c.storage[node].dir
		c.must(os.Rename(filepath.Join(dir, from), filepath.Join(dir, to)))
		c.setDown()
	}
	move(0, "vol.rmr", "away")
	c.refused(c.tryDelete(id), codes.Unavailable, "not usable")
	move(1, "vol.rmr", "away")
	c.refused(c.tryDelete(id), codes.Unavailable, "not usable")
	c.refused(c.tryUnpublish(id, "a"), codes.Unavailable, "not usable")
	c.refused(c.tryCreate(claim("vol", mib)), codes.Unavailable, "not usable")
	move(0, "away", "vol.rmr")
	move(1, "away", "vol.rmr")
	c.must(c.tryDelete(id))
	c.wantStores()
}
