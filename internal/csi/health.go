package csi

import (
	"fmt"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// HealthProblems says what is wrong with a pool, in the terms of volume health.
func HealthProblems(s rmr.Status, now time.Time) (all []*spec.VolumeHealth_VolumeHealthEntry) {
	add := func(kind spec.VolumeHealthErrorType, reason, message string) {
		all = append(all, &spec.VolumeHealth_VolumeHealthEntry{Status: kind, Reason: reason, Message: message})
	}
	isStuck := s.SnapshotIndexDamaged || s.Snapshots != nil && s.Snapshots.RollbackStuck
	if len(s.Needed) > 0 {
		add(spec.VolumeHealthErrorType_INACCESSIBLE, "TooFewMembers", s.Reason)
	}
	if isStuck {
		add(spec.VolumeHealthErrorType_INACCESSIBLE, "SnapshotsStuck", s.Reason)
	}
	if troubles := memberTroubles(s); troubles != nil {
		add(spec.VolumeHealthErrorType_DEGRADED, "MemberTrouble", strings.Join(troubles, "; "))
	}
	if len(s.BadOffsets) > 0 {
		add(spec.VolumeHealthErrorType_DATA_LOSS, "BadBlocks", fmt.Sprintf("no member can read the blocks of 4 KiB at the offsets %d", s.BadOffsets))
	}
	if s.Snapshots == nil {
		return all
	}
	if s.Snapshots.NearlyFull() {
		add(spec.VolumeHealthErrorType_DEGRADED, "SnapshotSpaceLow", fmt.Sprintf(
			"the snapshot space is %d%% full, and its policy is %s; enlarge the space, or delete a snapshot", int(100*s.Snapshots.Fullness), s.SnapshotFull))
	}
	if s.Snapshots.DroppedRecently(now) {
		add(spec.VolumeHealthErrorType_DEGRADED, "SnapshotsDropped", fmt.Sprintf(
			"snapshots were dropped at %s, and cannot be restored", s.Snapshots.LastDropped.UTC().Format(time.RFC3339)))
	}
	return all
}

func memberTroubles(s rmr.Status) (troubles []string) {
	for _, m := range s.Members {
		if m.State != rmr.MemberNormal || m.Reason != "" {
			trouble := fmt.Sprintf("member %d (%s) is %s: %s", m.ID, m.Address, m.State, m.Reason)
			troubles = append(troubles, strings.TrimSuffix(trouble, ": "))
		}
	}
	return troubles
}
