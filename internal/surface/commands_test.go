package surface

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	commandLine = regexp.MustCompile(`(?m)^   ([a-z-]+)  `)
	flagLine    = regexp.MustCompile(`(?m)^   (--[a-z-]+)`)
)

// commands lists a command's flags, and all below it, from its help.
func commands(t *testing.T, bin string, words ...string) []string {
	help, err := exec.Command(filepath.Join(bin, words[0]), append(slices.Clone(words[1:]), "--help")...).Output()
	if err != nil {
		t.Fatalf("%v: %v", words, err)
	}
	name := "command: " + strings.Join(words, " ")
	lines := []string{name}
	above, options, _ := strings.Cut(string(help), "OPTIONS:\n")
	for _, m := range flagLine.FindAllStringSubmatch(options, -1) {
		if m[1] != "--help" {
			lines = append(lines, name+" "+m[1])
		}
	}
	_, list, _ := strings.Cut(above, "COMMANDS:\n")
	for _, m := range commandLine.FindAllStringSubmatch(list, -1) {
		lines = append(lines, commands(t, bin, append(slices.Clone(words), m[1])...)...)
	}
	return lines
}
