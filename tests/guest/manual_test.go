//go:build guest

package guest

import (
	"strings"
	"testing"
)

// manual returns the shell blocks that stand directly under a heading of docs/install.md.
func manual(t *testing.T, heading string) []string {
	t.Helper()
	return shellBlocks(t, "install.md", heading)
}

func shellBlocks(t *testing.T, page, heading string) (blocks []string) {
	t.Helper()
	var section, block string
	inBlock := false
	for line := range strings.Lines(read(t, "../../docs/"+page) + "\n") {
		switch {
		case line == "```sh\n":
			inBlock, block = true, ""
		case inBlock && line == "```\n":
			if inBlock = false; section == heading {
				blocks = append(blocks, block)
			}
		case inBlock:
			block += line
		case strings.HasPrefix(line, "#"):
			section = strings.Trim(line, "# \n")
		}
	}
	if blocks == nil {
		t.Fatalf("docs/%s has no commands under %q", page, heading)
	}
	return blocks
}

// follow types the commands under a heading, in the given folder.
func follow(t *testing.T, dir, heading string) {
	t.Helper()
	sh(t, "cd %s\n%s", dir, strings.Join(manual(t, heading), ""))
}
