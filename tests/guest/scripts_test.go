package guest

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

// The scripts pick this package's tests by name, so a new test could be left out unnoticed.
func TestAScriptRunsEachGuestTest(t *testing.T) {
	selections := findAll(t, "../../scripts/*", `-run '([^']+)' \./tests/guest`)
	for _, name := range findAll(t, "*_test.go", `(?m)^func (TestGuest\w+)`) {
		selects := func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(name) }
		if !slices.ContainsFunc(selections, selects) {
			t.Errorf("no script runs %s; add it to scripts/test or, if it takes minutes, to scripts/soak", name)
		}
	}
}

// findAll returns the first group of each match in some files.
func findAll(t *testing.T, glob, pattern string) (found []string) {
	t.Helper()
	files, _ := filepath.Glob(glob)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
			found = append(found, match[1])
		}
	}
	if len(found) == 0 {
		t.Fatalf("nothing in %s matches %s", glob, pattern)
	}
	return found
}
