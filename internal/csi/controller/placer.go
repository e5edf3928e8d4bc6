package controller

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/rs/zerolog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/placement"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// placer chooses the nodes of new pools. It counts the pools that are still being made,
// or all claims of one StatefulSet would go to the same nodes. Its zero value is ready.
type placer struct {
	mu      sync.Mutex
	planned []rmr.CreateConfig
}

// place describes the pool for an order. Call forget when it has been made, or given up.
func (p *placer) place(log zerolog.Logger, o order, bytes int64, nodes []rmr.NodeStatus) (rmr.CreateConfig, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	nodes = o.class.allowed(nodes)
	request := placement.Request{Pool: o.pool, Size: bytes, Copies: o.class.copies, Witness: o.class.witness}
	for i, n := range nodes {
		nodes[i] = p.withPlanned(n)
		if csi.ZoneValue(n.Zone) == o.near {
			request.Near = n.Zone
		}
	}
	choice, err := request.Choose(nodes)
	if err != nil {
		return rmr.CreateConfig{}, noPlace(o, nodes, err)
	}
	for _, f := range choice.Findings {
		log.Warn().Str("pool", o.pool).Msgf("%s: %s; %s", f.Subject, f.Text, f.Cure)
	}
	config := rmr.CreateConfig{
		Name: o.pool, Size: bytes, ChunkSize: chunkSizeFor(bytes), MinCopies: o.class.minCopies,
		Members: choice.Members, Witness: choice.Witness, Properties: o.properties(),
	}
	p.planned = append(p.planned, config)
	return config, nil
}

// noPlace is final only if every node has answered.
func noPlace(o order, nodes []rmr.NodeStatus, cause error) error {
	if o.class.zones != nil {
		cause = fmt.Errorf("in the zones %s: %w", strings.Join(o.class.zones, ", "), cause)
	}
	if len(downAmong(nodes)) > 0 {
		return unavailable(cause)
	}
	return status.Error(codes.ResourceExhausted, cause.Error())
}

// withPlanned returns a node as it will be once the planned pools exist.
func (p *placer) withPlanned(n rmr.NodeStatus) rmr.NodeStatus {
	isThisNode := func(paths []rtrs.Addr) bool { return rtrs.FormatPaths(paths) == n.Address }
	for _, pool := range p.planned {
		getsCopy := slices.ContainsFunc(pool.Members, isThisNode)
		getsStore := getsCopy || isThisNode(pool.Witness)
		if !getsStore || slices.Contains(n.Pools, pool.Name) {
			continue
		}
		n.Pools = append(slices.Clip(n.Pools), pool.Name)
		if getsCopy {
			n.PromisedBytes += pool.Size
		}
	}
	return n
}

func (p *placer) forget(pool string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.planned = slices.DeleteFunc(p.planned, func(c rmr.CreateConfig) bool { return c.Name == pool })
}
