package controller

import (
	"crypto/sha256"
	"encoding/hex"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// The properties of a volume's pool. They are stored, so their keys and forms never change.
const (
	// stateProperty has a state. A pool without it is an administrator's, and is never touched.
	stateProperty = "csi"
	// classProperty has a digest of the parameters with which the volume was made.
	classProperty = "csi.class"
	// sourceProperty has the id of the snapshot or volume of which it is a copy.
	sourceProperty = "csi.source"
	// budgetProperty has the snapshotBudget that takes effect with the first snapshot.
	budgetProperty = "csi.budget"
	// snapshottedProperty is set before the first snapshot, and stays. So a listing shows which pools can have any.
	snapshottedProperty = "csi.snapshotted"
	// readersProperty has a digest of each host to which the volume is published read-only.
	readersProperty = "csi.readers"
)

// state is the stage of a volume's life. Each is committed before the next step is taken, and none is returned to.
type state string

const (
	// stateCreating means that no caller has been given the id, so the pool can be deleted and made again.
	stateCreating state = "creating"
	stateReady    state = "ready"
	// stateRetired means that the volume has been deleted, and its pool stays for its snapshots.
	stateRetired state = "retired"
	// stateDeleting means that nothing in the pool is wanted. A pool that has lost some of its stores
	// cannot list its snapshots, so this is how a deletion that was cut short knows that it may go on.
	stateDeleting state = "deleting"
)

func stateOf(properties map[string]string) state { return state(properties[stateProperty]) }

// volume is a pool, as its members or its holder have described it.
type volume struct {
	rmr.Status
	// nodes are those that have shown a store of it. Another member's node may have a namesake instead.
	nodes [][]rtrs.Addr
}

func (v volume) id() csi.VolumeID { return csi.VolumeID{Pool: v.Pool, ID: v.ID} }

func (v volume) state() state { return stateOf(v.Properties) }

func (v volume) canHaveSnapshots() bool { return v.Properties[snapshottedProperty] != "" }

// checkReady fails with the code NotFound for a pool that CSI does not count as a volume.
func (v volume) checkReady() error {
	switch {
	case v.state() == stateReady:
		return nil
	case v.state() == stateCreating && len(v.Needed) > 0: // That may be the word of a stale member.
		return status.Errorf(codes.Unavailable, "volume %s: %s", v.id(), v.Reason)
	case v.state() == stateCreating:
		return status.Errorf(codes.NotFound, "volume %s has not been finished", v.id())
	}
	return status.Errorf(codes.NotFound, "volume %s has been deleted", v.id())
}

// describe leaves out the topology, since every host reaches every volume.
func describe(id csi.VolumeID, size int64, properties map[string]string) *spec.Volume {
	return &spec.Volume{VolumeId: id.String(), CapacityBytes: size, ContentSource: contentSource(properties[sourceProperty])}
}

// digest has 48 bits, which tell apart the few texts that one pool meets.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:6])
}
