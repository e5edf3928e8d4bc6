package gateway

// A client that gives the empty export name gets whichever pool is alone at the address. If that could
// change, a client that reconnects would write to another pool. So an address offers the empty name
// only for as long as it has been configured for one pool and no other.

import (
	"maps"
	"slices"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
)

const (
	// severalTenants takes the place of a pool's name.
	severalTenants = ""
	// maxTenants is the number of addresses beyond which those that are no longer in use are forgotten.
	maxTenants = 16 * MaxPools
)

// noteTenant is called with g.changing held, before the volume is launched.
func (g *Gateway) noteTenant(v *volume) {
	if len(g.tenants) >= maxTenants {
		maps.DeleteFunc(g.tenants, func(a listen.Addr, _ string) bool { return !g.isConfigured(a) })
	}
	for _, a := range v.front.addrs {
		tenant, known := g.tenants[a]
		if !known {
			g.tenants[a] = v.config.Name
		} else if tenant != v.config.Name {
			g.tenants[a] = severalTenants
			v.front.server.RequireNames()
		}
	}
}

func (g *Gateway) isConfigured(a listen.Addr) bool {
	return slices.ContainsFunc(g.list(), func(v *volume) bool { return slices.Contains(v.front.addrs, a) })
}
