package survey

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// DefaultChunkSize is the unit of resync of a pool that is given none.
const DefaultChunkSize = 128 << 10

// Room describes the disk that the pool's store on one node has, or would get.
type Room struct {
	wire.Room
	Address string
	// Known is false for a node that is out of reach or of release 1, and for the witness, which needs no room.
	Known bool
}

// Rooms asks the named nodes, and the other members if the pool exists.
func Rooms(ctx context.Context, cfg Config) (rooms []Room, err error) {
	err = visit(ctx, cfg, func(s *Survey) error {
		chunkSize := DefaultChunkSize
		var witness *Node
		if c, err := s.look(); err == nil {
			chunkSize = c.Shape.ChunkSize
			witness = s.Roster.Members[c.View.Witness].Node
		}
		rooms = s.rooms(chunkSize)
		for i, n := range s.Nodes.All()[:len(rooms)] {
			if n == witness {
				rooms[i] = Room{Address: rooms[i].Address}
			}
		}
		return s.Tasks.Err()
	})
	return rooms, err
}

func (s *Survey) rooms(chunkSize int) []Room {
	var rooms []Room
	for _, n := range s.Nodes.All() {
		room := Room{Address: n.Link.Addr()}
		err := s.Calls.Ask(Target{Node: n}, Question{
			Op: wire.OpRoom, Body: &wire.RoomQuery{Name: s.Name, ChunkSize: chunkSize}, Answer: &room.Room,
		})
		room.Known = err == nil
		rooms = append(rooms, room)
	}
	return rooms
}
