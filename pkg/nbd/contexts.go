package nbd

import (
	"context"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// metaContext is one kind of answer to a BLOCK_STATUS request.
type metaContext struct {
	name string
	// describe adds consecutive extents to list, from offset on.
	describe func(ctx context.Context, offset int64, list *extentList) error
}

// selection is the contexts that a client has chosen. They hold only for the export that it named.
type selection struct {
	export   *Export
	contexts []metaContext
}

// contextID is what a connection calls the i-th context that it has selected.
func contextID(i int) uint32 { return uint32(i + 1) }

// contexts returns those that the export offers now.
func (e *Export) contexts() []metaContext {
	var all []metaContext
	if e.mapper != nil {
		all = append(all, metaContext{nbdproto.AllocationContext, e.describeAllocation})
	}
	if e.tracker != nil {
		for _, bitmap := range e.tracker.DirtyBitmaps() {
			all = append(all, metaContext{nbdproto.BitmapPrefix + bitmap.Name, bitmap.describe})
		}
	}
	return all
}

// listedBy reports whether a request for a list asks for the context. No query asks for all.
func (c metaContext) listedBy(queries []string) bool {
	matches := func(query string) bool {
		wildcard := query == "base:" || query == "qemu:" || query == nbdproto.BitmapPrefix
		return query == c.name || (wildcard && strings.HasPrefix(c.name, query))
	}
	return len(queries) == 0 || slices.ContainsFunc(queries, matches)
}

func (e *Export) describeAllocation(ctx context.Context, offset int64, list *extentList) error {
	extents, err := e.mapper.Extents(ctx, offset, list.left)
	if err != nil {
		return err
	}
	for _, x := range extents {
		var state uint32
		if x.Hole {
			state |= nbdproto.StateHole
		}
		if x.Zero {
			state |= nbdproto.StateZero
		}
		list.add(x.Length, state)
	}
	return nil
}

func (b DirtyBitmap) describe(ctx context.Context, offset int64, list *extentList) error {
	for !list.closed {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, dirty, err := b.Extent(offset, list.left)
		if err != nil {
			return err
		}
		var state uint32
		if dirty {
			state = nbdproto.StateDirty
		}
		list.add(n, state)
		offset += n
	}
	return nil
}
