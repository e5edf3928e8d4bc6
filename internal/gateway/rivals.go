package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// rivals are the control sockets of the other gateways on this host for a pool of one name.
type rivals []control.Socket

func findRivals(pool string, predecessor Holdings) (rivals, error) {
	all, err := sockets(pool)
	return slices.DeleteFunc(all, predecessor.hasSocket), err
}

// haveLost reports whether the rivals have just lost this very pool to us, so that
// the front's sockets are ours. One that does not answer is taken to be frozen.
func (all rivals) haveLost(ctx context.Context, id rmr.ID, f *front) bool {
	if len(all) == 0 {
		return false
	}
	if err := f.check(false); err == nil {
		return false // The addresses are free.
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, s := range all {
		r, err := ask(ctx, s)
		if err == nil && r.Status.ID != id {
			return false
		}
	}
	return true
}

func rivalName(ctx context.Context, pool string) string {
	r, err := Find(ctx, pool, rmr.ID{})
	if err == nil && r.Status.Holder != "" {
		return r.Status.Holder
	}
	return "another process on this host"
}
