package node

import (
	"cmp"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Room describes the disk that [Storage] would provide for a pool.
type Room struct {
	// Free is the number of bytes left on the file system.
	Free int64
	// Sector and PhysicalSector are in bytes, and 0 if they are unknown.
	Sector, PhysicalSector int
}

const (
	// unknownFree is more than any pool needs, so that nobody is warned without cause.
	unknownFree = 1 << 62
	// usualChunkSize stands in if a query names none and there is no store.
	usualChunkSize = 128 << 10
)

var errNoDisk = wire.Refuse(wire.NoStore, "this node has no disk for the pool")

// room answers for the pool's store, else for its label, else for the disk that it would get.
func (n *Node) room(req *wire.RoomQuery) (wire.Message, error) {
	fresh := wire.Shape{Name: req.Name, Size: 4096, ChunkSize: cmp.Or(req.ChunkSize, usualChunkSize), BlockSize: 4096}
	if err := fresh.Check(); err != nil {
		return nil, wire.Refuse(wire.Invalid, "%v", err)
	}
	header := store.Header{ChunkSize: fresh.ChunkSize, Checksums: !n.cfg.NoChecksums}
	largestNew := func(device int64) int64 { return store.LargestSize(device, header) }
	if m := n.stores.byName(req.Name); m != nil {
		largest := largestNew
		if req.ChunkSize == 0 || req.ChunkSize == 1<<m.meta.shift {
			largest = m.meta.store.LargestGrowth
		}
		return m.serve(func() (wire.Message, error) {
			return m.control.runBlocking(func() (wire.Message, error) { return roomOn(m.disk, largest) })
		})
	}
	if d := n.stores.label(req.Name); d != nil {
		return roomOn(d, largestNew)
	}
	if n.cfg.Storage == nil {
		return nil, errNoDisk
	}
	storage, ok := n.cfg.Storage.(roomStorage)
	if !ok {
		return &wire.Room{Free: unknownFree}, nil
	}
	room, err := storage.Room(req.Name)
	if err != nil {
		return nil, err
	}
	return &wire.Room{Free: room.Free, Sector: room.Sector, PhysicalSector: room.PhysicalSector}, nil
}

// roomOn asks a disk all that it can tell. largest gives the largest pool for a device's size.
func roomOn(d Disk, largest func(device int64) int64) (*wire.Room, error) {
	room := &wire.Room{Free: unknownFree, Sector: d.SectorSize()}
	var err error
	if g, ok := d.(geometryDisk); ok {
		room.Sector, room.PhysicalSector = g.Geometry()
	}
	if a, ok := d.(allocatedDisk); ok {
		room.Allocated, err = a.Allocated()
		if err != nil {
			return nil, err
		}
	}
	if r, ok := d.(roomDisk); ok {
		room.Free, room.Fixed, err = r.Room()
		if err != nil {
			return nil, err
		}
	}
	if !room.Fixed {
		return room, nil
	}
	device, err := d.Size()
	if err != nil {
		return nil, err
	}
	room.MaxSize = largest(device)
	return room, nil
}

// withLargestSize adds what would fit to the error of a device that is too small for size.
func withLargestSize(cause error, d Disk, size int64, largest func(device int64) int64) error {
	room, err := roomOn(d, largest)
	if err == nil && room.Fixed && size > room.MaxSize {
		return fmt.Errorf("the largest pool that fits the device has %d bytes: %w", room.MaxSize, cause)
	}
	return cause
}
