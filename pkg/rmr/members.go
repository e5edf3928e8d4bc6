package rmr

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// AddMember makes a store on a node, and adds it to the pool. It returns before
// the new member has resynced. For a node that is a member it returns that id.
func (p *Pool) AddMember(ctx context.Context, paths []rtrs.Addr) (id int, err error) {
	return p.control.Members.Add(ctx, paths)
}

// AddWitness gives a pool of two members a third, which stores views and no data. Any two of the
// three can then start the pool. Release 1 refuses the pool until the witness is removed.
func (p *Pool) AddWitness(ctx context.Context, paths []rtrs.Addr) (id int, err error) {
	return p.control.Members.AddWitness(ctx, paths)
}

// ReplaceMember gives a member's id to a new store. The old store's data is left as
// it is, and never counts again.
func (p *Pool) ReplaceMember(ctx context.Context, id int, paths []rtrs.Addr) error {
	return p.control.Members.Replace(ctx, id, paths)
}

// WouldOverwrite describes the former member's copy that AddMember or ReplaceMember
// would overwrite on a node, or returns "". It changes nothing.
func (p *Pool) WouldOverwrite(ctx context.Context, paths []rtrs.Addr) (what string, err error) {
	return p.control.Members.WouldOverwrite(ctx, paths)
}

// RemoveMember takes a member out of the pool. Its store's data is left as it is, and
// never counts again.
func (p *Pool) RemoveMember(ctx context.Context, id int) error {
	return p.control.Members.Remove(ctx, id)
}

// DisableMember keeps a member out until it is enabled, across restarts too.
func (p *Pool) DisableMember(ctx context.Context, id int) error {
	return p.control.Members.Disable(ctx, id)
}

// EnableMember lets a member join that is disabled, or set aside for being slow.
// A pool that is waiting may use it at once.
func (p *Pool) EnableMember(ctx context.Context, id int) error {
	return p.control.Members.Enable(ctx, id)
}
