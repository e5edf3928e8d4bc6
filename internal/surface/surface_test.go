package surface

import (
	"errors"
	"flag"
	"fmt"
	"go/ast"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add what is new to the last file in testdata")

// record is what one release has added to the surface.
type record struct {
	path  string
	lines []string
}

// readRecords returns them oldest first.
func readRecords(t *testing.T) (records []record) {
	for release := 1; ; release++ {
		path := fmt.Sprintf("testdata/release%d.txt", release)
		text, err := os.ReadFile(path)
		if release > 1 && errors.Is(err, fs.ErrNotExist) {
			return records
		}
		must(t, err)
		records = append(records, record{path, strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })})
	}
}

// today returns the surface of the working tree, in order.
func today(t *testing.T) (lines []string) {
	eachSource(t, func(dir string, file *ast.File) {
		if isPublic(dir) {
			lines = append(lines, api(dir, file)...)
		}
		if showsTags(dir) {
			lines = append(lines, tags(dir, file)...)
		}
	})
	bin := t.TempDir()
	goTool(t, "build", "-o", bin, "./cmd/...")
	programs, err := os.ReadDir(bin)
	must(t, err)
	for _, program := range programs {
		lines = append(lines, commands(t, bin, program.Name())...)
	}
	p := loadProgram(t)
	lines = slices.Concat(lines, p.apiTraits(), p.calls(), p.documents(), p.metrics(), p.constants(), p.tableKeys(), helmValues(t))
	slices.Sort(lines)
	return slices.Compact(lines)
}

func TestSurfaceIsOnRecord(t *testing.T) {
	now := today(t)
	added := slices.Clone(now)
	records := readRecords(t)
	for _, r := range records {
		for _, line := range r.lines {
			if !slices.Contains(now, line) {
				t.Errorf("%s: gone or changed, which breaks users: %s", r.path, line)
			}
		}
		added = slices.DeleteFunc(added, func(line string) bool { return slices.Contains(r.lines, line) })
	}
	if *update && !t.Failed() {
		last := records[len(records)-1]
		lines := slices.Sorted(slices.Values(slices.Concat(last.lines, added)))
		must(t, os.WriteFile(last.path, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
		return
	}
	for _, line := range added {
		t.Errorf("new; if it is to stay for ever, run this test with -update: %s", line)
	}
}
