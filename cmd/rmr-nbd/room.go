package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/doctor"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// fetchRooms describes the disk of one node or, without paths, those of all members.
// It returns none if the gateway cannot tell, as one of release 1 cannot.
func fetchRooms(c *urfave.Context, r gateway.Remote, paths []rtrs.Addr) []rmr.Room {
	rooms, _ := gateway.GetRooms.Call(c.Context, r.Socket, paths, nil)
	return rooms
}

// warnOfSpace follows a command after which the pool needs more space.
func warnOfSpace(c *urfave.Context, r gateway.Remote) {
	s := latestStatus(c, r)
	warn(c, s.Pool, doctor.JudgeSpace(fetchRooms(c, r, nil), s.Size, s.SnapshotSpace))
}

// warnOfNewDisk judges the disk of a new member. Its sectors are news only if no other member has such.
func warnOfNewDisk(c *urfave.Context, r gateway.Remote, paths []rtrs.Addr) {
	s := latestStatus(c, r)
	rooms := fetchRooms(c, r, paths)
	warn(c, s.Pool, doctor.JudgeSpace(rooms, s.Size, s.SnapshotSpace))
	findings := doctor.JudgeSectors(rooms, s.BlockSize)
	if findings != nil && countLargeSectors(c, r, s.BlockSize) <= 1 {
		warn(c, s.Pool, findings)
	}
}

// countLargeSectors counts the members whose disks have larger sectors than the pool has blocks.
func countLargeSectors(c *urfave.Context, r gateway.Remote, blockSize int) (members int) {
	for _, room := range fetchRooms(c, r, nil) {
		if room.PhysicalSector > blockSize {
			members++
		}
	}
	return members
}
