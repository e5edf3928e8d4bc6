package controller

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/rmr-nbd/rmr/internal/gateway"
)

func (c *cluster) wantSnapshots(r *spec.ListSnapshotsRequest, want ...string) {
	c.Helper()
	answer, err := c.ListSnapshots(c.ctx(), r)
	c.must(err)
	var got []string
	for _, e := range answer.GetEntries() {
		got = append(got, e.GetSnapshot().GetSnapshotId())
	}
	if !slices.Equal(got, want) {
		c.Fatalf("the snapshots are %q, want %q", got, want)
	}
}

func TestSnapshotsOutliveTheirVolume(t *testing.T) {
	c := newCluster(t, "", "")
	id := c.mustCreate(claim("vol", 4*mib))
	c.fill(id, "one")
	first := c.mustSnapshot(id, "first")
	c.fill(id, "two")
	second := c.mustSnapshot(id, "second")
	c.hold(id, func(h *holder) error { return command(c.ctx(), h, gateway.CreateSnapshot, "an-administrators") })

	c.must(c.tryDelete(id))
	c.must(c.tryDelete(id))
	c.restart()
	c.sweepTwice()
	if got := c.volumeIDs(); got != nil {
		t.Fatalf("a deleted volume is listed: %q", got)
	}
	c.refused(c.tryPublish(id, "a", alone), codes.NotFound, "has been deleted")
	c.refused(c.tryCreate(copyOf(id, "clone", 4*mib)), codes.NotFound, "has been deleted")
	c.refused(c.tryCreate(claim("vol", 4*mib)), codes.AlreadyExists, "stays for its snapshots")
	_, err := c.trySnapshot(id, "third")
	c.refused(err, codes.NotFound, "has been deleted")
	c.wantSnapshots(&spec.ListSnapshotsRequest{}, first, second)
	c.wantSnapshots(&spec.ListSnapshotsRequest{SnapshotId: second, SourceVolumeId: id}, second)

	c.refused(c.tryCreate(copyOf(first, "restored", 2*mib)), codes.OutOfRange, "cannot hold")
	restored := c.mustCreate(copyOf(first, "restored", 8*mib, "maxIOPS=1000"))
	c.must(c.tryDeleteSnapshot(first))
	c.refused(c.tryCreate(copyOf(first, "late", 4*mib)), codes.NotFound, "no snapshot")
	c.wantStores("0/vol", "1/vol", "0/restored", "1/restored")
	c.must(c.tryDeleteSnapshot(second))
	c.must(c.tryDeleteSnapshot(second))
	c.wantStores("0/restored", "1/restored")

	if again := c.mustCreate(copyOf(first, "restored", 8*mib, "maxIOPS=1000")); again != restored {
		t.Fatalf("the repeat has made %s beside %s", again, restored)
	}
	c.wantVolumeData(restored, "one")
	if s := c.status("restored"); s.Size != 8*mib || s.MaxIOPS != 1000 {
		t.Fatalf("the restored pool has %d bytes and %d IOPS", s.Size, s.MaxIOPS)
	}
}

func TestASnapshotsNameBelongsToOneVolume(t *testing.T) {
	c := newCluster(t, "", "")
	a := c.mustCreate(claim("a", mib))
	b := c.mustCreate(claim("b", mib))
	c.fill(a, "old")
	snapshot := c.mustSnapshot(a, "s")
	c.fill(a, "new")
	c.restart()
	_, err := c.trySnapshot(b, "s")
	c.refused(err, codes.AlreadyExists, a)
	c.wantVolumeData(c.mustCreate(copyOf(c.mustSnapshot(a, "s"), "restored", mib)), "old")
	c.must(c.tryDeleteSnapshot(snapshot))
	c.mustSnapshot(b, "s")
}

func TestAFullSnapshotSpace(t *testing.T) {
	c := newCluster(t, "")
	overwrite := func(name string, parameters ...string) (id, snapshot string, err error) {
		id = c.mustCreate(claim(name, 2*mib, append(parameters, "copies=1")...))
		u := c.use(id, "a")
		data := []byte(strings.Repeat("x", 2*mib))
		_, err = u.disk.WriteAt(data, 0)
		c.must(err)
		snapshot = c.mustSnapshot(id, name)
		_, err = u.disk.WriteAt(data, 0)
		return id, snapshot, err
	}

	_, snapshot, err := overwrite("by-default")
	c.must(err)
	c.wantSnapshots(&spec.ListSnapshotsRequest{SnapshotId: snapshot}, snapshot)

	id, snapshot, err := overwrite("small", "snapshotSpace=1Mi")
	if err == nil || c.healthOf(id) != "DEGRADED:SnapshotSpaceLow" {
		t.Fatalf("the write has ended with %v, and the health is %q", err, c.healthOf(id))
	}
	c.wantSnapshots(&spec.ListSnapshotsRequest{SnapshotId: snapshot}, snapshot)

	id, snapshot, err = overwrite("dropping", "snapshotSpace=1Mi", "snapshotFull=drop-oldest")
	if err != nil || c.healthOf(id) != "DEGRADED:SnapshotsDropped" {
		t.Fatalf("the write has ended with %v, and the health is %q", err, c.healthOf(id))
	}
	c.wantSnapshots(&spec.ListSnapshotsRequest{SnapshotId: snapshot})
	c.refused(c.tryCreate(copyOf(snapshot, "restored", 2*mib)), codes.NotFound, "has dropped snapshots")
}

func TestACloneOfAVolumeInUse(t *testing.T) {
	c := newCluster(t, "", "", "")
	id := c.mustCreate(claim("vol", mib))
	u := c.use(id, "a")
	c.must(u.write("cloned"))
	answer, err := c.CreateVolume(c.ctx(), copyOf(id, "clone", 2*mib))
	if err != nil || answer.GetVolume().GetContentSource().GetVolume().GetVolumeId() != id {
		t.Fatalf("got %v and %v", answer, err)
	}
	c.must(u.write("later"))
	c.wantVolumeData(answer.GetVolume().GetVolumeId(), "cloned")
	c.refused(c.tryCreate(copyOf(id, "failed", mib, "copies=4")), codes.ResourceExhausted, "only 3")
	if left := c.snapshotsIn(id); left != nil {
		t.Fatalf("the source is left with the snapshots %q", left)
	}
}

func TestACopyOutlastsItsCall(t *testing.T) {
	c := newCluster(t, "a", "b")
	id := c.mustCreate(claim("vol", mib, "copies=1", "zones=a"))
	c.fill(id, "data")
	snapshot := c.mustSnapshot(id, "s")
	request := copyOf(snapshot, "restored", mib, "copies=1", "zones=b")

	// The new pool's node stalls once it has a store.
	stalled := make(chan struct{}, 1)
	goOn, resume := context.WithCancel(t.Context())
	defer resume()
	c.storage[1].passes.Store(new(func(int64) bool {
		if len(c.stores()) > 1 && goOn.Err() == nil {
			select {
			case stalled <- struct{}{}:
			default:
			}
			<-goOn.Done()
		}
		return true
	}))
	hasty, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := c.CreateVolume(hasty, request)
	c.refused(err, codes.Aborted, "still being copied")
	<-stalled
	c.refused(c.tryDeleteSnapshot(snapshot), codes.FailedPrecondition, "being copied")
	source, err := c.finder.survey(c.ctx(), "vol", c.addresses()[:1]) // The stalled node would not answer.
	c.must(err)
	c.refused(unavailable(c.publish(c.ctx(), source, publication{host: "a", shared: true})), codes.Unavailable, "being copied")
	resume()
	c.eventually("the copy has finished by itself", func() bool { return len(c.volumeIDs()) == 2 })
	c.wantVolumeData(c.mustCreate(request), "data")
}

func TestTheLargestVolumeTakesASnapshot(t *testing.T) {
	c := newCluster(t, "")
	c.mustSnapshot(c.mustCreate(claim("vol", maxSize, "copies=1")), "s")
}

func TestTheControllerHoldsNoSharedVolumeForACopy(t *testing.T) {
	c := newCluster(t, "", "")
	id := c.mustCreate(claim("vol", mib))
	c.must(c.tryPublish(id, "a", shared))
	c.refused(c.tryCreate(copyOf(id, "clone", mib)), codes.Unavailable, "shared by a")
	u, err := c.stage(id, "a", true)
	c.must(err)
	c.must(u.write("data"))
	c.wantVolumeData(c.mustCreate(copyOf(id, "clone", mib)), "data")
}
