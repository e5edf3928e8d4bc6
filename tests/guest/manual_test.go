//go:build guest

package guest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	pages "github.com/rmr-nbd/rmr/internal/manual"
)

const docs = "../../docs/"

// manual returns the shell blocks that stand directly under a heading of docs/install.md.
func manual(t *testing.T, heading string) []string {
	t.Helper()
	return shellBlocks(t, "install.md", heading)
}

func shellBlocks(t *testing.T, page, heading string) []string {
	t.Helper()
	return blocksOfFile(t, docs+page, heading)
}

func blocksOfFile(t *testing.T, path, heading string) (blocks []string) {
	t.Helper()
	page, err := pages.Read(os.DirFS(filepath.Dir(path)), filepath.Base(path))
	must(t, err)
	for _, block := range page.Blocks {
		if block.Heading == heading && block.Language == "sh" {
			blocks = append(blocks, block.Text)
		}
	}
	if blocks == nil {
		t.Fatalf("%s has no commands under %q", path, heading)
	}
	return blocks
}

// follow types the commands under a heading, in the given folder.
func follow(t *testing.T, dir, heading string) {
	t.Helper()
	sh(t, "cd %s\n%s", dir, strings.Join(manual(t, heading), ""))
}

// agreeTo types commands at a terminal, and answers their question with yes.
func agreeTo(t *testing.T, commands string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "commands")
	must(t, os.WriteFile(path, []byte(commands), 0o600))
	return sh(t, "script --quiet --return --command 'bash -eo pipefail %s' /dev/null <<<y", path)
}
