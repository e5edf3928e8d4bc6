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
	blocked bool          // as it said last
	can     wire.Features // as it said when it was granted the member, or began its join
	// left is the gateway that has let go. Its last poll or install may still be on its way.
	left uint64
	// leftEarly has let go before it had a hold. Its first install may still be on its way.
	leftEarly uint64
}

func (h *holder) renew(gateway uint64, peer *rtrs.Peer, now time.Time) {
	*h = holder{gateway: gateway, peer: peer, heard: now, beats: h.beats + 1, can: h.can}
}

// notePoll is renew, unless the gateway has let go.
func (h *holder) notePoll(gateway uint64, peer *rtrs.Peer, now time.Time) {
	if gateway != h.left {
		h.renew(gateway, peer, now)
	}
}

// noteInstall is renew for a witness, which is given views in the background. So a gateway's release can
// overtake its last install, and even its first. A gateway that has come back has a new epoch, and goes on to poll.
func (h *holder) noteInstall(gateway uint64, isNewEpoch bool, peer *rtrs.Peer, now time.Time) {
	isOvertaken := gateway == h.leftEarly || gateway == h.left && !isNewEpoch
	if !isOvertaken {
		h.renew(gateway, peer, now)
	}
}

func (h *holder) release(gateway uint64) {
	if h.gateway == gateway {
		h.gateway = 0
		h.peer = nil
		h.left = gateway
		return
	}
	h.leftEarly = gateway
	if h.left == gateway {
		h.left = 0 // It has been back, and has not polled since.
	}
}

// passOn keeps the member for a gateway's successor, which has yet to ask for it.
func (h *holder) passOn(gateway, successor uint64, now time.Time) {
	if h.gateway == gateway {
		h.renew(successor, h.peer, now)
		h.left = gateway
	}
}

// lapsed reports whether a holder other than the given gateway has gone without a release.
func (h *holder) lapsed(gateway uint64, now time.Time) bool {
	return h.peer != nil && h.gateway != gateway && h.other(gateway, now) == ""
}

// yields reports whether a request for an epoch may end the hold of a live holder.
func (h *holder) yields(req *wire.Grant) bool {
	return req.Takeover && (req.Beats == 0 || req.Beats == h.beats || h.blocked)
}

// name names the holder, if there is a live one.
func (h *holder) name(now time.Time) string { return h.other(0, now) }

// other names the holder, if there is a live one and it is not the given gateway.
func (h *holder) other(gateway uint64, now time.Time) string {
	if h.peer == nil || h.gateway == gateway || !h.peer.Alive() || now.Sub(h.heard) > holdFor {
		return ""
	}
	return cmp.Or(h.peer.Name(), "without a name")
}
