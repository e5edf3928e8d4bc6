// Package check says whether a storage node has caught up, and whether it can be stopped. A store
// does not know that it has been dropped, so the answers come from all members of its pool.
// The package changes nothing, and disturbs no gateway.
package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Surveyor asks the members of a pool for its status.
type Surveyor interface {
	Survey(ctx context.Context, pool string, members [][]rtrs.Addr) (rmr.Status, error)
}

// Finding is something that a check has to say about one pool.
type Finding struct {
	Pool string
	Text string
	// Blocks says that the check fails. Any other finding is a warning.
	Blocks bool
}

func (f Finding) String() string { return "pool " + f.Pool + ": " + f.Text }

// Check is a question about all stores of a node.
type Check struct {
	// needsEveryStore makes a store that is unavailable fail the check.
	needsEveryStore bool
	// judge answers for the node's member of a pool that is in use. It may return nil.
	judge func(pool rmr.Status, own rmr.MemberStatus) *Finding
}

var (
	// Ready asks whether the node's members have joined their pools and fetched what they missed.
	Ready = Check{needsEveryStore: true, judge: judgeReady}
	// SafeToStop asks whether the pools would go on serving without the node, with their
	// minimum of complete copies.
	SafeToStop = Check{judge: judgeSafeToStop}
)

// Run returns the findings in the order of the stores. It asks about all pools at once, so that
// they share their sessions, and a node that does not answer costs one time-out.
func (c Check) Run(ctx context.Context, surveyor Surveyor, stores []stord.Store) []Finding {
	byStore := make([]*Finding, len(stores))
	var surveys sync.WaitGroup
	for i, store := range stores {
		surveys.Go(func() { byStore[i] = c.examine(ctx, surveyor, store) })
	}
	surveys.Wait()
	var findings []Finding
	for _, finding := range byStore {
		if finding != nil {
			findings = append(findings, *finding)
		}
	}
	return findings
}

func (c Check) examine(ctx context.Context, surveyor Surveyor, store stord.Store) *Finding {
	if store.State == stord.Unavailable && c.needsEveryStore {
		return blocker(store.Pool, "its store here is unavailable: %s", store.Problem)
	}
	isMember := slices.Contains([]string{"complete", "syncing", stord.Witness}, store.State)
	if !isMember {
		return nil
	}
	pool, err := survey(ctx, surveyor, store)
	if err != nil {
		return blocker(store.Pool, "its members cannot tell: %v", err)
	}
	// In an idle pool no client can be held up, and no member can catch up. The gateway of an
	// assigned pool may only be restarting.
	isIdle := pool.Holder == "" && len(pool.Assignees) == 0
	if isIdle {
		return nil
	}
	for _, member := range pool.Members {
		if member.Store.String() == store.StoreID {
			return c.judge(pool, member)
		}
	}
	return nil // The member has been replaced, and has not heard of it.
}

func survey(ctx context.Context, surveyor Surveyor, store stord.Store) (rmr.Status, error) {
	var members [][]rtrs.Addr
	for _, member := range store.Members {
		paths, err := rtrs.ParsePaths(member.Address)
		if err != nil {
			return rmr.Status{}, err
		}
		members = append(members, paths)
	}
	pool, err := surveyor.Survey(ctx, store.Pool, members)
	if cause := errors.Unwrap(err); cause != nil {
		return pool, cause // The finding names the pool.
	}
	return pool, err
}

func judgeReady(pool rmr.Status, own rmr.MemberStatus) *Finding {
	if own.State == rmr.MemberNormal || own.State == rmr.MemberMaintenance {
		return nil
	}
	return blocker(pool.Pool, "%s", describe(own))
}

func judgeSafeToStop(pool rmr.Status, own rmr.MemberStatus) *Finding {
	// A pool goes on serving if a member that is still syncing makes up its minimum of copies.
	// A planned stop can wait until the minimum is complete.
	copiesLeft := pool.Copies
	if own.State == rmr.MemberNormal && !own.Witness {
		copiesLeft--
	}
	if own.SafeToStop && copiesLeft >= pool.MinCopies {
		return nil
	}
	for _, other := range pool.Members {
		if other.ID != own.ID && other.State != rmr.MemberNormal {
			return blocker(pool.Pool, "it needs this node while %s", describe(other))
		}
	}
	if own.State != rmr.MemberNormal {
		return blocker(pool.Pool, "it needs this node, and %s", describe(own))
	}
	// All members are well, so waiting would not help.
	if pool.Holder == "" {
		return &Finding{Pool: pool.Pool, Text: "its gateway is away, and may need this node to start again"}
	}
	return &Finding{Pool: pool.Pool, Text: "it has no copy to spare, so its clients will wait while this node is away"}
}

func describe(member rmr.MemberStatus) string {
	text := fmt.Sprintf("member %d (%s) is in the state %s", member.ID, member.Address, member.State)
	if member.Reason != "" {
		text += ": " + member.Reason
	}
	return text
}

func blocker(pool, format string, args ...any) *Finding {
	return &Finding{Pool: pool, Text: fmt.Sprintf(format, args...), Blocks: true}
}
