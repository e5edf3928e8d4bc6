package csi

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"syscall"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"pgregory.net/rapid"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func TestAnyNameFitsAPoolAndAnID(t *testing.T) {
	names := rapid.OneOf(rapid.StringN(1, -1, maxName), rapid.StringMatching(`(csi[.-])?[a-c.]{1,64}`), rapid.StringMatching(`[a-z]{44,46}`))
	rapid.Check(t, func(t *rapid.T) {
		name := names.Draw(t, "name")
		// A name that is another's stored form is the likeliest to collide with that.
		for _, other := range []string{names.Draw(t, "other"), PoolName(name), SnapshotName(name), hashed(name)} {
			if other != name && (PoolName(other) == PoolName(name) || SnapshotName(other) == SnapshotName(name)) {
				t.Fatalf("%q collides with it", other)
			}
		}
		id := SnapshotID{Volume: VolumeID{Pool: PoolName(name), ID: rmr.ID{1}}, Name: SnapshotName(name)}
		if parsed, err := ParseSnapshotID(id.String()); err != nil || parsed != id || len(id.String()) > maxName {
			t.Fatalf("the id %s of %d bytes is read as %s, %v", id, len(id.String()), parsed, err)
		}
	})
}

// TestStoredForms has what pools and Kubernetes keep, which must not change.
func TestStoredForms(t *testing.T) {
	const uuid = "0a1b2c3d-0000-4000-8000-123456789abc"
	id := SnapshotID{Volume: VolumeID{Pool: PoolName("pvc-" + uuid), ID: rmr.ID{15: 1}}, Name: SnapshotName("snapshot-" + uuid)}
	for got, want := range map[string]string{
		id.String():     "pvc-" + uuid + ":00000000000000000000000000000001@csi-snapshot-" + uuid,
		PoolName("a b"): "csi.c8687a08aa5d6ed2044328fa6a697ab8e96dc342",
		NodeID("host"):  "rmr:host",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	const digits = "0123456789abcdef0123456789abcdef"
	volume := func(text string) error { _, err := ParseVolumeID(text); return err }
	snapshot := func(text string) error { _, err := ParseSnapshotID(text); return err }
	node := func(text string) error { _, err := ParseNodeID(text); return err }
	published := func(m map[string]string) error { _, err := ParsePublishContext(m); return err }
	for want, all := range map[codes.Code][]error{
		codes.OK: {CheckName("a\tb\n/ü"), CheckName(strings.Repeat("x", 128)), volume("v:" + digits), snapshot("v:" + digits + "@csi-s"), node("rmr:a.b")},
		codes.InvalidArgument: {
			CheckName(""), CheckName("a\x1b"), CheckName("a\u0085"), CheckName(strings.Repeat("x", 129)), volume(""), snapshot(""), node(""),
			published(nil), published(map[string]string{membersKey: "udp://a"}), published(map[string]string{membersKey: "a"}),
		},
		codes.NotFound: {
			volume("v"), volume("v:" + digits[1:]), volume("v:" + digits + "00"), volume("../v:" + digits), volume("v:" + strings.ToUpper(digits)),
			volume("v:" + strings.Repeat("0", 32)), snapshot("v:" + digits), snapshot("v:" + digits + "@nightly"), snapshot("@csi-s"),
			node("a"), node("rmr:"), node("rmr:a\n"),
		},
	} {
		for i, err := range all {
			if status.Code(err) != want {
				t.Errorf("case %d of %s: %v", i, want, err)
			}
		}
	}
}

func TestAccess(t *testing.T) {
	type mode = spec.VolumeCapability_AccessMode_Mode
	of := func(fsType string, m mode) *spec.VolumeCapability {
		c := &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: m}}
		switch fsType {
		case "block":
			c.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
		case "none":
		default:
			c.AccessType = &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{FsType: fsType}}
		}
		return c
	}
	for _, test := range []struct {
		capability *spec.VolumeCapability
		want       Access
		refusal    string
	}{
		{of(" XFS", spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER), Access{FSType: XFS}, ""},
		{of("", spec.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY), Access{ReadOnly: true}, ""},
		{of("block", spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER), Access{Block: true, Shared: true}, ""},
		{of("block", spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY), Access{Block: true, Shared: true, ReadOnly: true}, ""},
		{of("ext4", spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY), Access{}, "only one node"},
		{of("btrfs", spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER), Access{}, "use ext4 or xfs"},
		{of("none", spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER), Access{}, "no access type"},
		{of("block", spec.VolumeCapability_AccessMode_UNKNOWN), Access{}, "access mode"},
		{nil, Access{}, "missing"},
	} {
		got, err := ParseAccess(test.capability)
		isRefused := status.Code(err) == codes.InvalidArgument
		if !reflect.DeepEqual(got, test.want) || isRefused != (test.refusal != "") || !strings.Contains(fmt.Sprint(err), test.refusal) {
			t.Errorf("%v: got %+v and %v", test.capability, got, err)
		}
	}
}

func TestContextsLeadToTheMembers(t *testing.T) {
	sent := PublishContext{Shared: true}
	for _, member := range []string{"a:1,rdma://a:1,tcp://b:2", "[::1]:3"} {
		paths, _ := rtrs.ParsePaths(member)
		sent.Members = append(sent.Members, paths)
	}
	published, err := ParsePublishContext(sent.Map())
	if err != nil || !reflect.DeepEqual(published, sent) {
		t.Fatalf("got %+v and %v, want %+v", published, err, sent)
	}
	attributes := VolumeContext{Transport: rtrs.SchemeRDMA}.Map()
	attributes["storage.kubernetes.io/csiProvisionerIdentity"] = "x"
	volume, err := ParseVolumeContext(attributes)
	if got := fmt.Sprint(volume.Over(published.Members)); err != nil || got != "[[rdma://a:1 tcp://b:2] [rdma://[::1]:3]]" {
		t.Errorf("got %s and %v", got, err)
	}
}

func TestStatus(t *testing.T) {
	for err, want := range map[error]codes.Code{
		nil:                                      codes.OK,
		fmt.Errorf("pool v: %w", syscall.ENOSPC): codes.ResourceExhausted,
		errors.New("pool v: " + rmr.ErrHeld.Error()): codes.Unavailable,
		rmr.ErrNotAssigned:                           codes.FailedPrecondition,
		Invalidf("%v", rmr.ErrNoPool):                codes.InvalidArgument,
		errors.New("something else"):                 codes.Internal,
	} {
		if got := status.Code(Status(err)); got != want {
			t.Errorf("%v: got %s, want %s", err, got, want)
		}
	}
}

func TestAnyZoneFitsALabel(t *testing.T) {
	for _, zone := range []string{"a", "eu-west-1a", "a-", "a b", strings.Repeat("x", 64)} {
		value := Topology(zone).GetSegments()[ZoneKey]
		if !segmentValue.MatchString(value) || (value == zone) != segmentValue.MatchString(zone) {
			t.Errorf("%q has the value %q", zone, value)
		}
	}
}
