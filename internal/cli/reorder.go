package cli

import (
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"
)

// reorder puts a line in the only order that the parser takes: commands, flags, arguments.
func reorder(commands []*urfave.Command, line []string) ([]string, error) {
	var path, flags, args []string
	var leaf *urfave.Command
	for i := 0; i < len(line); i++ {
		switch word := line[i]; {
		case word == "--":
			args = append(args, line[i+1:]...)
			i = len(line)
		case len(word) > 1 && word[0] == '-':
			flags = append(flags, word)
			if !takesValue(commands, strings.TrimLeft(word, "-")) {
				continue
			}
			i++
			if i == len(line) {
				return nil, Usagef("%s needs a value", word)
			}
			flags = append(flags, line[i])
		case leaf != nil:
			args = append(args, word)
		case word == "help":
			flags = append(flags, "--help")
		default:
			at := slices.IndexFunc(commands, func(c *urfave.Command) bool { return c.HasName(word) })
			if at < 0 {
				return append(path, word), nil
			}
			path = append(path, word)
			cmd := commands[at]
			if len(cmd.Subcommands) > 0 {
				commands = cmd.Subcommands
			} else {
				leaf = cmd
				commands = []*urfave.Command{leaf}
			}
		}
	}
	if slices.Contains(flags, "--help") || slices.Contains(flags, "-h") {
		args = nil // The parser would look for a help topic in them.
	}
	if len(args) > 0 {
		flags = append(flags, "--")
	}
	return slices.Concat(path, flags, args), nil
}

func takesValue(commands []*urfave.Command, name string) bool {
	for _, cmd := range commands {
		for _, f := range cmd.Flags {
			if doc, ok := f.(urfave.DocGenerationFlag); ok && slices.Contains(f.Names(), name) {
				return doc.TakesValue()
			}
		}
		if takesValue(cmd.Subcommands, name) {
			return true
		}
	}
	return false
}
