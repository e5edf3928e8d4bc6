package node

import (
	"cmp"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// holdFor ends the hold of a gateway that keeps its session for other pools.
const holdFor = 15 * time.Second

// holder is the gateway that a member keeps others away for. That is a courtesy:
// safety rests on epochs alone.
type holder struct {
	gateway uint64
	peer    *rtrs.Peer
	heard   time.Time
	beats   uint64
	can     wire.Features // as it said when it was granted the member, or began its join
}

func (h *holder) renew(gateway uint64, peer *rtrs.Peer, now time.Time) {
	*h = holder{gateway: gateway, peer: peer, heard: now, beats: h.beats + 1, can: h.can}
}

func (h *holder) release(gateway uint64) {
	if h.gateway == gateway {
		h.gateway = 0
		h.peer = nil
	}
}

// other names the holder, if there is a live one and it is not the given gateway.
func (h *holder) other(gateway uint64, now time.Time) string {
	if h.peer == nil || h.gateway == gateway || !h.peer.Alive() || now.Sub(h.heard) > holdFor {
		return ""
	}
	return cmp.Or(h.peer.Name(), "without a name")
}
