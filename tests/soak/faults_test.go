//go:build soak || guest

package soak

import (
	"crypto/rand"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/rig"
)

type fault struct {
	name    string
	inflict func(*site)
}

var faults = []fault{
	{"a member is killed", func(s *site) {
		node := s.anyNode()
		s.kill(node)
		s.database.advance()
		node.Start()
	}},
	{"a member freezes", func(s *site) {
		node := s.anyNode()
		node.Freeze()
		s.database.advance()
		node.Thaw()
	}},
	{"two members are killed", func(s *site) {
		dead := s.nodesBut(s.anyNode())
		for _, node := range dead {
			s.kill(node)
		}
		s.holder.AwaitState("waiting")
		for _, node := range dead {
			node.Start()
		}
	}},
	{"a path is cut", func(s *site) {
		heal := s.cutPath(s.admin, s.random.IntN(2))
		s.holder.Await("a path is down", func(status rig.PoolStatus) bool {
			return slices.ContainsFunc(status.Member(1).Paths, func(p rig.Path) bool { return !p.Up })
		})
		s.database.advance()
		heal()
	}},
	{"the gateway is killed", func(s *site) {
		s.holder.Gateway.Kill()
		s.failOver()
	}},
	{"the gateway freezes", func(s *site) {
		s.holder.Gateway.Freeze()
		s.standby.awaitPool()
		s.holder.Gateway.Thaw()
		s.holder.Gateway.Expect(3, "fenced")
		s.failOver()
	}},
	{"the gateway and a member are killed", func(s *site) {
		node := s.anyNode()
		s.kill(node)
		s.holder.Gateway.Kill()
		s.failOver()
		node.Start()
	}},
}

func (s *site) anyNode() *rig.Stord { return s.nodes[s.random.IntN(len(s.nodes))] }

func (s *site) nodesBut(spared *rig.Stord) []*rig.Stord {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(node *rig.Stord) bool { return node == spared })
}

func (s *site) kill(node *rig.Stord) {
	s.countMended(node)
	node.Kill()
}

// countMended is called once for each process of a node, since its count starts anew with each.
func (s *site) countMended(node *rig.Stord) {
	s.mended += int(s.holder.Status().Member(slices.Index(s.nodes, node) + 1).MendedBlocks)
}

// failOver follows the end of the holder's gateway, which then becomes the standby.
func (s *site) failOver() {
	s.standby.awaitPool()
	s.database.moveTo(s.standby)
	s.holder, s.standby = s.standby, s.holder
	s.standby.standBy()
}

// rot overwrites some sectors of a store behind its member's back, both in the pool and in its snapshots' copies.
func (s *site) rot(node *rig.Stord) {
	const sectors, sectorSize = 8, 512
	store := node.Store(poolName)
	file, err := os.OpenFile(store.Path, os.O_WRONLY, 0)
	s.admin.Must(err)
	defer file.Close()
	used := usedRanges(file, store.DataOffset, store.DataOffset+store.Size)
	garbage := make([]byte, sectorSize)
	for range sectors {
		r := used[s.random.IntN(len(used))]
		_, _ = rand.Read(garbage) // It never fails.
		_, err := file.WriteAt(garbage, r.start+s.random.Int64N((r.end-r.start)/sectorSize)*sectorSize)
		s.admin.Must(err)
		s.spoilt++
	}
}

type byteRange struct{ start, end int64 }

// usedRanges returns the parts of a file from start to end that are not holes.
func usedRanges(file *os.File, start, end int64) (used []byteRange) {
	for {
		data, err := file.Seek(start, unix.SEEK_DATA)
		if err != nil || data >= end {
			return used
		}
		start, err = file.Seek(data, unix.SEEK_HOLE)
		if err != nil {
			return used
		}
		used = append(used, byteRange{data, min(start, end)})
	}
}
