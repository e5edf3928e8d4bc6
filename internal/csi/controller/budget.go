package controller

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const maxPercent = 1000

// snapshotBudget says how much space a volume's snapshots get, and what gives way when it is full.
type snapshotBudget struct {
	percent int64 // of the volume's size, or 0
	bytes   int64 // if percent is 0
	full    rmr.SnapshotPolicy
}

// defaultBudget differs from rmr's, since Kubernetes never asks whether a snapshot that was
// ready is still there. So none is dropped, and one alone can never fill the space.
var defaultBudget = snapshotBudget{percent: 100, full: rmr.FailWrites}

func (b *snapshotBudget) parseSpace(value string) error {
	if digits, isShare := strings.CutSuffix(value, "%"); isShare {
		percent, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 64)
		if err != nil || percent < 1 || percent > maxPercent {
			return fmt.Errorf("%.40q is not a share of the volume; give 1%% to %d%%", value, maxPercent)
		}
		*b = snapshotBudget{percent: percent, full: b.full}
		return nil
	}
	bytes, err := parseSize(value)
	if err != nil || bytes < minSize || bytes > maxSize {
		return fmt.Errorf("%.40q is no space for snapshots; give a share of the volume, as in 50%%, or %s to %s", value, size.Exact(minSize), size.Exact(maxSize))
	}
	*b = snapshotBudget{bytes: bytes, full: b.full}
	return nil
}

func (b *snapshotBudget) parsePolicy(value string) error {
	return b.full.UnmarshalText([]byte(strings.ToLower(value)))
}

// String returns the form of budgetProperty.
func (b snapshotBudget) String() string {
	if b.percent == 0 {
		return fmt.Sprintf("%s %s", size.Exact(b.bytes), b.full)
	}
	return fmt.Sprintf("%d%% %s", b.percent, b.full)
}

func (b snapshotBudget) spaceFor(volumeSize int64) int64 {
	if b.percent == 0 {
		return b.bytes
	}
	return max(volumeSize*b.percent/100, minSize)
}

func (v volume) budget() (b snapshotBudget, err error) {
	space, policy, _ := strings.Cut(v.Properties[budgetProperty], " ")
	if err := b.parseSpace(space); err != nil {
		return b, fmt.Errorf("pool %s: property %s: %w", v.Pool, budgetProperty, err)
	}
	if err := b.parsePolicy(policy); err != nil {
		return b, fmt.Errorf("pool %s: property %s: %w", v.Pool, budgetProperty, err)
	}
	return b, nil
}

// prepareForSnapshots applies the budget, once. That enlarges the stores, which a volume without snapshots is spared.
func (h *holder) prepareForSnapshots(ctx context.Context) error {
	if h.canHaveSnapshots() {
		return nil
	}
	b, err := h.budget()
	if err != nil {
		return err
	}
	settings := gateway.SnapshotSettings{Space: new(max(b.spaceFor(h.Size), h.SnapshotSpace)), Full: &b.full}
	if err := command(ctx, h, gateway.SetSnapshots, settings); err != nil {
		return err
	}
	return h.setProperty(ctx, snapshottedProperty, "yes")
}

// growBudget follows a volume to its new size. It never takes back space that an administrator has added.
func (h *holder) growBudget(ctx context.Context, volumeSize int64) error {
	if !h.canHaveSnapshots() {
		return nil
	}
	b, err := h.budget()
	if err != nil {
		return err
	}
	space := b.spaceFor(volumeSize)
	if space <= h.SnapshotSpace {
		return nil
	}
	return command(ctx, h, gateway.SetSnapshots, gateway.SnapshotSettings{Space: &space})
}
