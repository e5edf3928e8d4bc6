package gateway

// The members can describe a pool, but only its holder knows of slow members, of requests and of the snapshots.

import (
	"context"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// holderPatience is how long a description waits for the holder, before it goes by what the members know.
const holderPatience = 2 * time.Second

// Describe surveys a pool, and then does as [Client.Refine]. It disturbs no gateway.
func (c *Client) Describe(ctx context.Context, pool string, members [][]rtrs.Addr) (Status, error) {
	sessions, err := c.RelayTo(pool, members) // It keeps them open from one step to the next.
	if err != nil {
		return Status{}, err
	}
	defer sessions.Close()
	surveyed, err := c.Survey(ctx, pool, members)
	if err != nil {
		return Status{Status: surveyed}, err
	}
	return c.Refine(ctx, surveyed, members), nil
}

// Refine asks the holder that a survey names. That fails with a read-only
// key or a daemon of release 1, and the members' word then stands.
func (c *Client) Refine(ctx context.Context, surveyed rmr.Status, members [][]rtrs.Addr) Status {
	if surveyed.Holder == "" {
		return Status{Status: surveyed}
	}
	theirs, err := c.askHolder(ctx, surveyed.Pool, members)
	if err != nil || theirs.ID != surveyed.ID {
		return Status{Status: surveyed}
	}
	return theirs
}

func (c *Client) askHolder(ctx context.Context, pool string, members [][]rtrs.Addr) (Status, error) {
	relay, err := c.RelayTo(pool, members)
	if err != nil {
		return Status{}, err
	}
	defer relay.Close()
	ctx, cancel := context.WithTimeout(ctx, holderPatience)
	defer cancel()
	holder, err := relay.Find(ctx)
	return Status{Status: holder.Status.Status, RemoteGateway: holder.Status.Gateway}, err
}
