package gateway

// Before a gateway stops for a restart, its successor makes the checks of a start in another process.
// The gateway is still serving then, so it says which sockets and devices it is about to give up.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/internal/metrics"
)

// Holdings is what a gateway has, and its successor may count on. A later release must go on reading its JSON.
type Holdings struct {
	Listening []listen.Addr `json:"listening"` // for NBD and for metrics
	Controls  []string      `json:"controls"`  // the paths of the control sockets
	Devices   []string      `json:"devices"`
	Ended     []shelf.Ended `json:"ended"`
}

// Holdings never waits.
func (g *Gateway) Holdings() Holdings {
	h := Holdings{Listening: g.config.Shelf.Listening(), Ended: g.finalEnds()}
	if g.metrics != nil {
		h.Listening = append(h.Listening, listen.Addr{Network: "tcp", Address: g.metrics.Addr().String()})
	}
	for _, v := range g.list() {
		h.Listening = append(h.Listening, v.front.bound()...)
		h.Controls = append(h.Controls, v.control.Path)
		if path := v.device.path(); path != "" {
			h.Devices = append(h.Devices, path)
		}
	}
	return h
}

// Rehearse says why [Start] would fail once the gateway with these holdings has stopped. It disturbs nobody.
func Rehearse(ctx context.Context, c Config, predecessor Holdings) error {
	c.holdings = predecessor
	g := &Gateway{config: c}
	if err := g.planAll(ctx, predecessor.Ended); err != nil {
		return err
	}
	client, err := NewClient(c.ClientConfig, c.capacity())
	if err != nil {
		return err
	}
	client.Close()
	if c.Metrics == (metrics.Addr{}) {
		return nil
	}
	if err := predecessor.checkAddr(listen.Addr{Network: "tcp", Address: c.Metrics.HostPort}); err != nil {
		return fmt.Errorf("metrics: %w", err)
	}
	return nil
}

// checkAddr is [listen.Addr.Check], but lets these holdings stand in the way.
func (h Holdings) checkAddr(a listen.Addr) error {
	err := a.Check()
	if errors.Is(err, listen.ErrInUse) && slices.ContainsFunc(h.Listening, func(held listen.Addr) bool { return mayCollide(held, a) }) {
		return nil
	}
	return err
}

// mayCollide compares only the ports of TCP addresses, since one for every IP address collides with all others.
func mayCollide(a, b listen.Addr) bool {
	if a.Network != "tcp" || b.Network != "tcp" {
		return a == b
	}
	_, portA, _ := net.SplitHostPort(a.Address)
	_, portB, _ := net.SplitHostPort(b.Address)
	return portA == portB
}

func (h Holdings) hasSocket(s control.Socket) bool { return slices.Contains(h.Controls, s.Path) }

// isAnothers reports whether a gateway serves the device, and is not about to leave it to this one.
func (h Holdings) isAnothers(d *device.Device) bool {
	return d.Served() && !slices.Contains(h.Devices, d.Path())
}
