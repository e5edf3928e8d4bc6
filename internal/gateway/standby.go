package gateway

// A standby is a volume whose pool takes longer to assemble: rmr waits until the holder has gone,
// and the volume offers nothing until then. Once it has served and is fenced, it ends like any
// other, because its clients have cached what the pool may no longer hold.

import (
	"context"
	"slices"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// GetHolderStatus has a standby describe the pool as its holder does, or else as its members do.
const GetHolderStatus = control.Method[control.None, Status]("holder status")

func (c PoolConfig) standsBy() bool { return c.Standby && !c.Takeover }

func (v *volume) holderStatus(ctx context.Context, _ none) (Status, error) {
	theirs, err := v.askElsewhere(ctx)
	// This gateway may have taken the pool meanwhile. Only it knows whether its socket is open yet.
	own := v.status()
	if err != nil || !own.Standby || theirs.ID != own.ID || theirs.Holder == "" {
		return own, nil //nolint:nilerr // Its own status says what the standby waits for.
	}
	theirs.Standby = true
	return theirs, nil
}

func (v *volume) askElsewhere(ctx context.Context) (Status, error) {
	theirs, err := v.client.askHolder(ctx, v.config.Name, v.knownMembers())
	if err == nil {
		return theirs, nil
	}
	surveyed, err := v.client.Survey(ctx, v.config.Name, v.config.Members)
	return Status{Status: surveyed}, err
}

// knownMembers returns the members that were named, and those that the pool has now.
func (v *volume) knownMembers() [][]rtrs.Addr {
	return slices.Concat(v.config.Members, v.status().MemberAddrs())
}
