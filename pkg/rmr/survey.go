package rmr

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Survey asks the members for a pool's status, and disturbs no gateway. A pool
// that nobody serves is Waiting.
func (c *Client) Survey(ctx context.Context, name string, members [][]rtrs.Addr) (status Status, err error) {
	err = survey.Describe(ctx, c.surveyOf(name, members), func(p *survey.Picture) { status = newStatus(name, p) })
	return status, err
}

// Reach says whether one member could be reached from another, or from this host.
type Reach struct {
	From    int // 0 for this host
	To      int
	Address string
	Err     error
}

// Reach tries every member from here, and from each member that answers.
func (c *Client) Reach(ctx context.Context, name string, members [][]rtrs.Addr) (all []Reach, err error) {
	trials, err := survey.Reach(ctx, c.surveyOf(name, members))
	for _, trial := range trials {
		all = append(all, Reach(trial))
	}
	return all, err
}

// Room describes the disk that a pool's store on one node has, or would get.
type Room struct {
	Address string
	// Known is false, and the rest zero, for a node that is out of reach or of release 1, and for the pool's witness.
	Known bool
	// Free is what the file system has left, and Allocated what the store takes already.
	Free, Allocated int64
	// Fixed says that the disk is a device, which cannot grow.
	Fixed bool
	// Sector and PhysicalSector are the disk's sector sizes, or 0 if they are unknown.
	Sector, PhysicalSector int
}

// Rooms asks the named nodes, in their order, and then the pool's other members if it exists.
func (c *Client) Rooms(ctx context.Context, name string, members [][]rtrs.Addr) (all []Room, err error) {
	rooms, err := survey.Rooms(ctx, c.surveyOf(name, members))
	for _, r := range rooms {
		all = append(all, Room{
			Address: r.Address, Known: r.Known, Free: r.Free, Allocated: r.Allocated,
			Fixed: r.Fixed, Sector: r.Sector, PhysicalSector: r.PhysicalSector,
		})
	}
	return all, err
}
