package gateway

// A standby is a volume whose pool takes longer to assemble: rmr waits until the holder has gone,
// and the volume offers nothing until then. Once it has served and is fenced, it ends like any
// other, because its clients have cached what the pool may no longer hold.

import (
	"context"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
)

// GetHolderStatus has a standby describe the pool as its holder does, or else as its members do.
const GetHolderStatus = control.Method[control.None, Status]("holder status")

// holderPatience is how long a standby waits for the holder's status, before it asks the members.
const holderPatience = 2 * time.Second

func (c PoolConfig) standsBy() bool { return c.Standby && !c.Takeover }

func (v *volume) holderStatus(ctx context.Context, _ none) (Status, error) {
	theirs, err := v.askHolder(ctx)
	// This gateway may have taken the pool meanwhile. Only it knows whether its socket is open yet.
	own := v.status()
	if err != nil || !own.Standby || theirs.ID != own.ID || theirs.Holder == "" {
		return own, nil //nolint:nilerr // Its own status says what the standby waits for.
	}
	theirs.Standby = true
	return theirs, nil
}

func (v *volume) askHolder(ctx context.Context) (Status, error) {
	members := slices.Concat(v.config.Members, v.status().MemberAddrs())
	relay, err := v.client.RelayTo(v.config.Name, members)
	if err != nil {
		return Status{}, err
	}
	defer relay.Close()
	soon, cancel := context.WithTimeout(ctx, holderPatience)
	defer cancel()
	holder, err := relay.Find(soon)
	if err == nil {
		return Status{Status: holder.Status.Status, RemoteGateway: holder.Status.Gateway}, nil
	}
	surveyed, err := v.client.Survey(ctx, v.config.Name, v.config.Members)
	return Status{Status: surveyed}, err
}
