package rmr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// cloneWait is for how many I/O time-outs a clone waits for its members.
const cloneWait = 6

// Clone makes a new, thin pool that holds a copy of the source, and leaves it closed. With a size
// of 0 the pool is as large as the source. It takes one of [ClientConfig.Pools] meanwhile.
//
// If it fails, it deletes the pool. One that is left behind, as by a crash, fails with
// [ErrUnfinishedClone] when it is opened, and the next Clone of that name replaces it.
func (c *Client) Clone(ctx context.Context, from CopySource, cfg CreateConfig, progress func(done, total int64)) (CopyResult, error) {
	if err := c.needFullKey(cfg.Name, "create"); err != nil {
		return CopyResult{}, err
	}
	cfg.Size = cmp.Or(cfg.Size, from.Size())
	if cfg.Size < from.Size() {
		return CopyResult{}, fmt.Errorf("pool %s: %d bytes cannot hold a source of %d; give a larger size", cfg.Name, cfg.Size, from.Size())
	}
	if err := c.deleteUnfinishedClone(ctx, cfg); err != nil {
		return CopyResult{}, err
	}
	if err := c.create(ctx, cfg, wire.UnfinishedClone); err != nil {
		return CopyResult{}, err
	}
	result, err := c.fill(ctx, from, cfg, progress)
	if err == nil {
		return result, nil
	}
	left := c.deleteUnfinishedClone(context.WithoutCancel(ctx), cfg)
	if left != nil {
		return result, fmt.Errorf("%w; the pool stays, but %w, so run the clone again or delete the pool (%w)", err, ErrUnfinishedClone, left)
	}
	return result, err
}

func (c *Client) deleteUnfinishedClone(ctx context.Context, cfg CreateConfig) error {
	return survey.DeleteUnfinishedClone(ctx, c.surveyOf(cfg.Name, cfg.Members))
}

// fill copies the source into a new clone, and then opens that to all gateways.
func (c *Client) fill(ctx context.Context, from CopySource, cfg CreateConfig, progress func(done, total int64)) (CopyResult, error) {
	patience := cloneWait * c.cfg.IOTimeout
	p, err := c.openWith(PoolConfig{Name: cfg.Name, Members: cfg.Members, WaitTimeout: patience}, wire.UnfinishedClone)
	if err != nil {
		return CopyResult{}, err
	}
	defer p.Close() // Copy has flushed.
	if err := p.waitAtMost(ctx, patience); err != nil {
		return CopyResult{}, err
	}
	if !p.control.Picture().View.GatewayNeeds.Has(wire.UnfinishedClone) {
		return CopyResult{}, p.errorf("another command has made it meanwhile; choose another name")
	}
	result, err := Copy(ctx, p, from, CopyConfig{Progress: progress})
	if err != nil {
		return result, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return result, p.control.Settings.DropNeed(ctx, wire.UnfinishedClone)
}

// waitAtMost is Wait, and says what the pool was waiting for when the time ran out.
func (p *Pool) waitAtMost(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := p.Wait(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return p.errorf("%w: %s", err, p.Status().Reason)
	}
	return err
}
