package doctor

import (
	"fmt"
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
		findings = append(findings, lack(true, subject, "no member has a good copy of the blocks at "+Offsets(s.BadOffsets),
			"restore that data from a backup; a block is good again once its 4 KiB are overwritten at once"))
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

// BadBlocks describes a member's counts.
func BadBlocks(found, mended uint64) string {
	return fmt.Sprintf("bad blocks: %d found, %d mended", found, mended)
}

// Offsets lists the places of bad blocks.
func Offsets(offsets []int64) string {
	words := make([]string, len(offsets))
	for i, offset := range offsets {
		words[i] = strconv.FormatInt(offset, 10)
	}
	if len(offsets) == 1 {
		return "offset " + words[0]
	}
	return "offsets " + strings.Join(words, ", ")
}
