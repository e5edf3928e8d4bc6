package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// JudgeSpace warns of each file system that cannot hold all of a pool and its snapshot
// space. A store in a file is sparse, so the pool works until it has filled the file system.
func JudgeSpace(rooms []rmr.Room, poolSize, snapshotSpace int64) []Finding {
	what := "the pool needs"
	if snapshotSpace > 0 {
		what = "the pool and its snapshots need"
	}
	var findings []Finding
	for _, r := range rooms {
		needed := poolSize + snapshotSpace - r.Allocated
		if !r.Known || r.Fixed || needed <= r.Free {
			continue
		}
		findings = append(findings, Finding{
			Level:   Warning,
			Subject: r.Address,
			Text:    fmt.Sprintf("%s up to %s more, and its file system has %s free", what, size.Format(needed), size.Format(r.Free)),
			Cure:    "make room there before the pool fills it, or writes that need space will fail on that member",
		})
	}
	return findings
}

// JudgeSectors warns once of all the disks whose physical sectors are larger than a pool's blocks.
func JudgeSectors(rooms []rmr.Room, blockSize int) []Finding {
	const largestBlock = 4096
	if blockSize == largestBlock {
		return nil
	}
	var addresses []string
	sector := 0
	for _, r := range rooms {
		if r.PhysicalSector > blockSize {
			addresses = append(addresses, r.Address)
			sector = max(sector, r.PhysicalSector)
		}
	}
	if addresses == nil {
		return nil
	}
	return []Finding{{
		Level:   Warning,
		Subject: strings.Join(addresses, " and "),
		Text: fmt.Sprintf("the pool has blocks of %d bytes, and the disk there has physical sectors of %d, so a smaller write is slow, "+
			"and a power cut during it can damage the rest of the sector", blockSize, sector),
		Cure: "create the pool with --block-size 4096, or put a file system with blocks of 4096 bytes on it",
	}}
}

func (p Pool) examineSpace(ctx context.Context, client *gateway.Client, s rmr.Status) []Finding {
	if s.Size == 0 {
		return nil
	}
	// If this fails, the check of the stores says why.
	rooms, _ := client.Rooms(ctx, p.Name, p.Members)
	findings := JudgeSpace(rooms, s.Size, s.SnapshotSpace)
	for i := range findings {
		findings[i].Subject = p.subject(findings[i].Subject)
	}
	return findings
}
