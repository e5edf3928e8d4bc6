package manual

import (
	"io"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// placeholder stands for a value that a page leaves open. Every type of flag can parse it.
const placeholder = "1"

// Statement is what a reader types at one prompt.
type Statement struct {
	Text       string     // without a comment, or an & at its end
	Background bool       // it ends with &
	Calls      [][]string // the words of each program that it runs, with placeholders for variables
	Defines    bool       // it sets a variable or defines a function, which later statements may use
}

// Statements parses a block for the shell. In a block that shows output, only the lines behind a prompt count.
func (b Block) Statements() ([]Statement, error) {
	script := b.script()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), b.Heading)
	if err != nil {
		return nil, err
	}
	var all []Statement
	for _, parsed := range file.Stmts {
		statement, err := describe(parsed)
		if err != nil {
			return nil, err
		}
		all = append(all, statement)
	}
	return all, nil
}

func (b Block) script() string {
	if b.Language == "sh" {
		return b.Text
	}
	var typed strings.Builder
	for line := range strings.Lines(b.Text) {
		if command, ok := strings.CutPrefix(line, "$ "); ok {
			typed.WriteString(command)
		}
	}
	return typed.String()
}

func describe(parsed *syntax.Stmt) (Statement, error) {
	statement := Statement{Background: parsed.Background}
	parsed.Background = false
	var text strings.Builder
	if err := syntax.NewPrinter().Print(&text, parsed); err != nil {
		return statement, err
	}
	statement.Text = strings.TrimSpace(text.String())

	placeholders := &expand.Config{
		Env: expand.FuncEnviron(func(string) string { return "" }),
		CmdSubst: func(w io.Writer, _ *syntax.CmdSubst) error {
			_, err := io.WriteString(w, placeholder)
			return err
		},
	}
	for node := range syntax.Preorder(parsed) {
		switch node := node.(type) {
		case *syntax.FuncDecl:
			statement.Defines = true
		case *syntax.CallExpr:
			if len(node.Args) == 0 {
				statement.Defines = true
				continue
			}
			statement.Calls = append(statement.Calls, words(placeholders, node))
		}
	}
	return statement, nil
}

func words(placeholders *expand.Config, call *syntax.CallExpr) (all []string) {
	for _, word := range call.Args {
		value, err := expand.Literal(placeholders, word)
		if err != nil || value == "" {
			value = placeholder
		}
		all = append(all, value)
	}
	return all
}
