package manual

import (
	"testing"

	urfave "github.com/urfave/cli/v2"
)

var example = program{"tool", func() *urfave.App {
	add := &urfave.Command{
		Name: "add", ArgsUsage: "POOL", Flags: []urfave.Flag{&urfave.IntFlag{Name: "copies"}},
		Action: func(*urfave.Context) error { panic("a command of the manual was carried out") },
	}
	return &urfave.App{Name: "tool", Commands: []*urfave.Command{{Name: "member", Subcommands: []*urfave.Command{add}}}}
}}

func TestBlocksAreParsed(t *testing.T) {
	for script, good := range map[string]bool{
		"tool member add 'a b' --copies $n  # a comment": true,
		"other --whatever":                             true,
		"tool member add":                              false,
		"tool member add a b":                          false,
		"tool member add a \\\n --copies two":          false,
		"true && sudo tool member add a --copy 2 &":    false,
		"for a in 1 2; do x=$(tool member drop); done": false,
		"kubectl exec pod -- tool member":              false,
		"echo 'unfinished":                             false,
	} {
		if err := example.checkBlock(Block{Language: "sh", Text: script}); (err == nil) != good {
			t.Errorf("%q: %v", script, err)
		}
	}
	if example.checkBlock(Block{Text: "$ tool list\nit's output\n"}) == nil {
		t.Error("the line behind a prompt was not parsed")
	}
}

func TestSpansAreParsed(t *testing.T) {
	for span, good := range map[string]bool{
		"tool": true, "tool member": true, "tool member add --copies": true, "tool member add POOL --copies N": true,
		"tool drop": false, "tool member drop": false, "tool member add --copy": false,
	} {
		if err := example.checkSpan(span); (err == nil) != good {
			t.Errorf("%q: %v", span, err)
		}
	}
}
