package doctor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// judgeChecksums says nothing of a pool whose members have not answered.
func (p Pool) judgeChecksums(s rmr.Status) []Finding {
	if s.Size == 0 {
		return nil
	}
	subject := p.subject("checksums")
	findings := []Finding{fine(subject, "every block that is read is checked")}
	if !s.Checksums {
		findings[0] = lack(false, subject, "not every member has them, so a bad block can go unnoticed", "run `rmr-nbd upgrade "+p.Name+p.Flags+"`")
	}
	if len(s.BadOffsets) > 0 {
		findings = append(findings, lack(true, subject, "no member has a good copy of the blocks at "+Offsets(s.BadOffsets, s.Size),
			badBlockCure(s)))
	}
	for _, m := range s.Members {
		subject := p.subject(fmt.Sprintf("member %d", m.ID))
		switch {
		case m.FailingDisk:
			findings = append(findings, lack(true, subject, "its disk is failing; "+BadBlocks(m.BadBlocks, m.MendedBlocks),
				fmt.Sprintf("run `rmr-nbd member replace %s %d ADDR%s`", p.Name, m.ID, p.Flags)))
		case m.BadBlocks > 0:
			findings = append(findings, Finding{Warning, subject, BadBlocks(m.BadBlocks, m.MendedBlocks),
				"check its disk, and run `rmr-nbd scrub " + p.Name + " --repair" + p.Flags + "`"})
		}
	}
	return findings
}

func badBlockCure(s rmr.Status) string {
	var cures []string
	if slices.Min(s.BadOffsets) < s.Size {
		cures = append(cures, "restore that data from a backup; a block is good again once its 4 KiB are overwritten at once")
	}
	if slices.Max(s.BadOffsets) >= s.Size {
		cures = append(cures, SnapshotSpaceCure)
	}
	return strings.Join(cures, "; ")
}

// SnapshotSpaceCure is for a block in the snapshot space of which no member has a good copy.
const SnapshotSpaceCure = "a block in the snapshot space holds no live data, so delete the snapshots that cannot be read"

// BadBlocks describes a member's counts.
func BadBlocks(found, mended uint64) string {
	return fmt.Sprintf("bad blocks: %d found, %d mended", found, mended)
}

// Offsets lists the places of bad blocks.
func Offsets(offsets []int64, poolSize int64) string {
	words := make([]string, len(offsets))
	for i, offset := range offsets {
		words[i] = Offset(offset, poolSize)
	}
	if len(offsets) == 1 {
		return "offset " + words[0]
	}
	return "offsets " + strings.Join(words, ", ")
}

// Offset says of a place behind the pool's own data that it lies in the snapshot space.
func Offset(offset, poolSize int64) string {
	text := strconv.FormatInt(offset, 10)
	if poolSize > 0 && offset >= poolSize {
		return text + " (in the snapshot space)"
	}
	return text
}
