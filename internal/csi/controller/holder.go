package controller

import (
	"context"
	"fmt"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/hold"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// holder is a pool's gateway, and what it has last said. Unlike a survey, that is committed.
type holder struct {
	volume
	socket control.Socket
}

// withHolder runs f against the pool's gateway, on whichever host that is. If no host has one, the controller
// holds the pool for that long. It disturbs no gateway, and fails with [rmr.ErrHeld] while that of an assigned host is away.
func (c *Controller) withHolder(ctx context.Context, v volume, f func(*holder) error) error {
	return c.evicting(ctx, v, "", f)
}

// evicting is withHolder, but first takes the pool from one host if that has it, dead or alive.
func (c *Controller) evicting(ctx context.Context, v volume, host string, f func(*holder) error) error {
	return c.broker.Run(ctx, hold.Pool{Name: v.Pool, Members: v.nodes, Evict: host}, func(r gateway.Remote) error {
		h := &holder{volume: v, socket: r.Socket}
		if err := h.note(r.Status); err != nil {
			return err
		}
		return f(h)
	})
}

// isHere reports whether the controller itself holds the pool.
func (h *holder) isHere() bool { return !h.socket.IsRelayed() }

func (h *holder) refresh(ctx context.Context) error {
	s, err := gateway.GetStatus.Call(ctx, h.socket, control.None{}, nil)
	if err != nil {
		return err
	}
	return h.note(s)
}

// note takes what the gateway has said, unless that is of another pool.
func (h *holder) note(s gateway.Status) error {
	if s.ID != h.ID {
		return fmt.Errorf("pool %s: its gateway serves another pool of this name, %s", h.Pool, s.ID)
	}
	h.Status = s.Status
	return nil
}

func (h *holder) setProperty(ctx context.Context, key, value string) error {
	return command(ctx, h, gateway.SetProperty, gateway.Property{Key: key, Value: value})
}

func (h *holder) setState(ctx context.Context, s state) error {
	return h.setProperty(ctx, stateProperty, string(s))
}

func (h *holder) snapshots(ctx context.Context) ([]rmr.SnapshotInfo, error) {
	return gateway.ListSnapshots.Call(ctx, h.socket, control.None{}, nil)
}

// dropSnapshot succeeds if there is none of that name.
func (h *holder) dropSnapshot(ctx context.Context, name string) error {
	err := command(ctx, h, gateway.DeleteSnapshot, name)
	if csi.Is(err, rmr.ErrNoSnapshot) {
		return nil
	}
	return err
}

func command[R any](ctx context.Context, h *holder, m control.Method[R, control.None], request R) error {
	_, err := m.Call(ctx, h.socket, request, nil)
	return err
}
