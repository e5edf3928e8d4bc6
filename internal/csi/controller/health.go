package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// holderPatience is how long a question about health waits for the holder, before it goes by what the members know.
const holderPatience = 2 * time.Second

// ControllerGetVolumeHealth says what is wrong with a volume. It never holds the pool.
func (c *Controller) ControllerGetVolumeHealth(ctx context.Context, r *spec.ControllerGetVolumeHealthRequest) (*spec.ControllerGetVolumeHealthResponse, error) {
	v, err := c.finder.findReady(ctx, r.GetVolumeId())
	if status.Code(err) == codes.Unavailable && ctx.Err() == nil {
		return &spec.ControllerGetVolumeHealthResponse{VolumeHealth: unreachable(r.GetVolumeId(), err)}, nil
	}
	if err != nil {
		return nil, err
	}
	return &spec.ControllerGetVolumeHealthResponse{VolumeHealth: c.health(ctx, v)}, nil
}

// ControllerListVolumeHealth leaves out the volumes that are healthy, so a page can be empty and still have a successor.
func (c *Controller) ControllerListVolumeHealth(ctx context.Context, r *spec.ControllerListVolumeHealthRequest) (*spec.ControllerListVolumeHealthResponse, error) {
	volumes, next, err := c.pageOfVolumes(ctx, r)
	if err != nil {
		return nil, err
	}
	all := make([]*spec.VolumeHealth, len(volumes))
	err = c.each(volumes, func(i int, listed volume) error {
		v, err := c.finder.survey(ctx, listed.Pool, listed.nodes)
		if err != nil {
			all[i] = unreachable(listed.id().String(), err)
			return ctx.Err()
		}
		all[i] = c.health(ctx, v)
		return nil
	})
	if err != nil {
		return nil, unavailable(err)
	}
	ailing := slices.DeleteFunc(all, func(h *spec.VolumeHealth) bool { return len(h.GetHealthStatuses()) == 0 })
	return &spec.ControllerListVolumeHealthResponse{Entries: ailing, NextToken: next}, nil
}

func unreachable(volumeID string, cause error) *spec.VolumeHealth {
	return &spec.VolumeHealth{VolumeId: volumeID, HealthStatuses: []*spec.VolumeHealth_VolumeHealthEntry{
		{Status: spec.VolumeHealthErrorType_INACCESSIBLE, Reason: "NoMemberAnswers", Message: status.Convert(cause).Message()},
	}}
}

// health prefers the word of the holder, which alone knows of slow members and of the snapshots.
func (c *Controller) health(ctx context.Context, v volume) *spec.VolumeHealth {
	if v.Holder != "" {
		ctx, cancel := context.WithTimeout(ctx, holderPatience)
		defer cancel()
		if fresh, err := c.broker.ask(ctx, v); err == nil {
			v = fresh
		}
	}
	return &spec.VolumeHealth{VolumeId: v.id().String(), HealthStatuses: ailments(v.Status, time.Now())}
}

func ailments(s rmr.Status, now time.Time) (all []*spec.VolumeHealth_VolumeHealthEntry) {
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
