package node

// A view may need features that release 1 lacks. That release would neither heed
// the needs nor store them, so it is kept away by the two checks that it has: its
// gateway refuses a member's protocol version, and its node a store's required feature.

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// checkNeeds refuses a view that this release cannot hold.
func checkNeeds(v *wire.View) error {
	if missing := wire.MemberFeatures.Lacks(v.MemberNeeds); missing != "" {
		return wire.Refuse(wire.Unsupported, "the pool needs features that this node lacks (%s); upgrade the node", missing)
	}
	return nil
}

// lowestVersion is the oldest protocol version that a gateway may speak to a member that holds v.
func lowestVersion(v *wire.View) int {
	if v.HasNeeds() {
		return wire.NeedsVersion
	}
	return wire.Version
}

// requiredFeatures is what a program must know to open a store that holds v.
func requiredFeatures(v *wire.View) store.Features {
	if v.HasNeeds() {
		return store.ViewHasNeeds
	}
	return 0
}
