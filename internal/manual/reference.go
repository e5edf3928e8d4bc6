package manual

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"
)

// UpdateCommand writes the reference of every program anew.
const UpdateCommand = updateVariable + "=1 go test ./cmd/... -run '^TestManual$'"

const updateVariable = "RMR_UPDATE"

// A flag that this many commands have, with the same text, is described only once.
const commonFrom = 5

// command is one that does something, as opposed to a group such as "member".
type command struct {
	*urfave.Command
	path string // with its groups, as in "member add"
}

// option is a flag as the reference shows it.
type option struct{ name, argument, meaning, byDefault string }

// reference describes every command of a program, with the texts of its --help.
func reference(app *urfave.App) string {
	commands := visibleCommands("", app.Commands)
	common := commonOptions(commands)

	var page strings.Builder
	fmt.Fprintf(&page, "# %s\n\n<!-- Do not edit this page. Change the help of the command, and run: %s -->\n\n", app.Name, UpdateCommand)
	fmt.Fprintf(&page, "%s This page has the same text as `%s --help`.\n\n", sentence(app.Usage), app.Name)
	page.WriteString(paragraphs(app.Description))
	page.WriteString("| command | what it does |\n|---|---|\n")
	for _, c := range commands {
		fmt.Fprintf(&page, "| [`%s`](#%s) | %s |\n", c.path, anchor(c.path), cell(c.Usage))
	}
	page.WriteString("\n")
	if len(common) > 0 {
		page.WriteString("## Common flags\n\n" + table(common))
	}
	for _, c := range commands {
		page.WriteString(section(app.Name, c, common))
	}
	return strings.TrimSpace(page.String()) + "\n"
}

func section(program string, c command, common []option) string {
	var own []option
	var shared []string
	for _, o := range options(c) {
		if slices.Contains(common, o) {
			shared = append(shared, "`"+o.name+"`")
		} else {
			own = append(own, o)
		}
	}
	usage := strings.TrimSpace(fmt.Sprintf("%s %s [flags] %s", program, c.path, c.ArgsUsage))
	text := fmt.Sprintf("## %s\n\n%s\n\n```\n%s\n```\n\n", c.path, sentence(c.Usage), usage)
	text += paragraphs(c.Description) + table(own)
	if len(shared) > 0 {
		text += "[Common flags](#common-flags): " + strings.Join(shared, ", ") + ".\n\n"
	}
	return text
}

func visibleCommands(groups string, commands []*urfave.Command) (all []command) {
	for _, c := range commands {
		switch {
		case c.Hidden:
		case len(c.Subcommands) > 0:
			all = append(all, visibleCommands(groups+c.Name+" ", c.Subcommands)...)
		default:
			all = append(all, command{c, groups + c.Name})
		}
	}
	return all
}

func commonOptions(commands []command) (common []option) {
	uses := map[option]int{}
	for _, c := range commands {
		for _, o := range options(c) {
			uses[o]++
			if uses[o] == commonFrom {
				common = append(common, o)
			}
		}
	}
	return common
}

// helpLine takes apart a flag's line in --help, as in "--key FILE [ --key FILE ]\tuse FILE (default: none)".
var helpLine = regexp.MustCompile(`^([^ ,\t]+)(.*?)(?: \[ .* \])?\t(.*?)(?: \(default: "?(.*?)"?\))?$`)

func options(c command) (all []option) {
	for _, flag := range c.VisibleFlags() {
		parts := helpLine.FindStringSubmatch(flag.String())
		all = append(all, option{name: parts[1], argument: parts[2], meaning: parts[3], byDefault: parts[4]})
	}
	return all
}

func table(options []option) string {
	if len(options) == 0 {
		return ""
	}
	text := "| flag | meaning | default |\n|---|---|---|\n"
	for _, o := range options {
		text += fmt.Sprintf("| `%s%s` | %s | %s |\n", o.name, o.argument, cell(o.meaning), cell(o.byDefault))
	}
	return text + "\n"
}

// paragraphs turns a description into Markdown. A line with columns keeps them, as a block of code.
func paragraphs(description string) string {
	var text strings.Builder
	for line := range strings.Lines(description) {
		line = strings.TrimSpace(line)
		if strings.Contains(line, "  ") {
			text.WriteString("\n    " + line + "\n\n")
		} else {
			text.WriteString(markup(line) + "\n")
		}
	}
	if text.Len() == 0 {
		return ""
	}
	return strings.ReplaceAll(strings.Trim(text.String(), "\n"), "\n\n\n    ", "\n    ") + "\n\n"
}

func sentence(phrase string) string {
	return strings.ToUpper(phrase[:1]) + markup(phrase[1:]) + "."
}

func cell(text string) string { return strings.ReplaceAll(markup(text), "|", `\|`) }

// code matches what a reader would type: a command in quotes, a flag, and a path or an address.
var code = regexp.MustCompile(`\B'[^']+'\B|\B--[a-z][\w=-]*|[^\s(]*(?:://|\B/\w|~/)\S*[^\s.,;:)]`)

func markup(text string) string {
	return code.ReplaceAllStringFunc(text, func(typed string) string { return "`" + strings.Trim(typed, "'") + "`" })
}
