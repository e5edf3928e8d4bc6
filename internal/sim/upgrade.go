package sim

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

var upgradeFault = fault{"upgrade", anywhere, startUpgrade}

// startUpgrade usually aims the next fault at one of the upgrade's calls to a disk.
func startUpgrade(p *pool, _ *host) {
	w := p.w
	if !p.current.alive() {
		return
	}
	if w.chance(0.7) {
		w.trap = trap{on: pick(w, onDiskCall, onDurableWrite), left: 1 + w.rng.IntN(12*len(w.hosts))}
	}
	p.upgradeBegun = true
	p.startOperation(p.upgrade())
}

func (p *pool) upgrade() operation {
	return operation{
		name: "upgrade",
		run: func(ctx context.Context, open *rmr.Pool) error {
			result, err := open.Upgrade(ctx, nil)
			p.explainDifferences(result)
			if err != nil && !errors.Is(err, rmr.ErrClosed) {
				p.w.count("upgrades that were refused or cut short")
			}
			return err
		},
		done: func(s rmr.Status) bool { return s.Checksums },
	}
}

// finishUpgrade demands that an upgrade can be finished, whatever became of it, and that
// each member then notices a flipped bit.
func (p *pool) finishUpgrade() {
	w := p.w
	p.runAgain(p.upgrade())
	if w.failed() {
		return
	}
	for _, s := range p.memberStores() {
		if !s.layout().summed {
			p.fail("P5: the pool is upgraded, and the store on %s does not say so", s.name)
		}
		s.flip(p.drawBlock())
	}
	w.converge()
}
