package manual

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
)

// root is the repository, as the tests of a program in cmd/ see it.
const root = "../.."

// Check fails if the reference of a program is out of date, or if any page has a command
// line that the program would refuse. [UpdateCommand] has it write the reference first.
func Check(t *testing.T, newApp func() *urfave.App) {
	checkReference(t, newApp())
	pages, err := ReadAll(os.DirFS(root))
	if err != nil {
		t.Fatal(err)
	}
	p := program{newApp().Name, newApp}
	for _, page := range pages {
		for _, block := range page.Blocks {
			if err := p.checkBlock(block); err != nil {
				t.Errorf("%s, under %q: %v", page.Path, block.Heading, err)
			}
		}
		for _, span := range page.Spans {
			if err := p.checkSpan(span); err != nil {
				t.Errorf("%s, in `%s`: %v", page.Path, span, err)
			}
		}
	}
}

func checkReference(t *testing.T, app *urfave.App) {
	page := "docs/" + app.Name + ".md"
	file := filepath.Join(root, page)
	current := reference(app)
	if os.Getenv(updateVariable) != "" {
		if err := os.WriteFile(file, []byte(current), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	recorded, err := os.ReadFile(file)
	if err != nil || string(recorded) != current {
		t.Errorf("%s does not match the commands; write it anew with: %s", page, UpdateCommand)
	}
}

// program judges the command lines that begin with its name, and ignores all others.
type program struct {
	name   string
	newApp func() *urfave.App
}

func (p program) checkBlock(block Block) error {
	statements, err := block.Statements()
	for _, statement := range statements {
		for _, call := range statement.Calls {
			err = errors.Join(err, p.parse(unwrapped(call)))
		}
	}
	return err
}

// unwrapped returns the command that sudo or "kubectl exec POD --" runs.
func unwrapped(call []string) []string {
	wrapperEnds := slices.IndexFunc(call, func(word string) bool { return word == "sudo" || word == "--" })
	return call[wrapperEnds+1:]
}

// checkSpan checks the names of commands and flags. A sentence may leave out the
// arguments, or the value of the last flag, and it writes open values in capitals.
func (p program) checkSpan(span string) error {
	line := strings.Fields(span)
	for i, word := range line {
		if word == strings.ToUpper(word) {
			line[i] = placeholder
		}
	}
	withValue := slices.Concat(line, []string{placeholder, "--help"})
	if p.parse(withValue) == nil {
		return nil
	}
	return p.parse(append(line, "--help"))
}

// parse gives a line to the real parser, with commands that do nothing.
func (p program) parse(line []string) error {
	if len(line) == 0 || line[0] != p.name {
		return nil
	}
	var complaint strings.Builder
	app := p.newApp()
	app.Writer = io.Discard
	app.ErrWriter = &complaint
	disarm(app.Commands)
	if cli.Run(context.Background(), app, line) != 0 {
		return errors.New(strings.TrimSpace(complaint.String()))
	}
	return nil
}

func disarm(commands []*urfave.Command) {
	for _, c := range commands {
		c.Action = func(*urfave.Context) error { return nil }
		disarm(c.Subcommands)
	}
}
