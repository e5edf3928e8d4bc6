package cli

import (
	"fmt"
	"io"
	"strings"

	urfave "github.com/urfave/cli/v2"
)

func manCommand() *urfave.Command {
	return &urfave.Command{Name: "man", Usage: "print the manual page", Hidden: true, Action: func(c *urfave.Context) error {
		spellUsage(c.App.Name, c.App.Commands)
		page, err := c.App.ToMan()
		if err != nil {
			return err
		}
		_, err = io.WriteString(c.App.Writer, page)
		return err
	}}
}

// spellUsage puts each command's arguments and description where the manual page shows them.
func spellUsage(path string, commands []*urfave.Command) {
	for _, cmd := range commands {
		spellUsage(path+" "+cmd.Name, cmd.Subcommands)
		if len(cmd.Subcommands) == 0 && cmd.UsageText == "" {
			cmd.UsageText = strings.TrimSpace(fmt.Sprintf("%s %s [options] %s", path, cmd.Name, cmd.ArgsUsage)) + "\n\n" + cmd.Description
		}
	}
}

func completionCommand() *urfave.Command {
	return &urfave.Command{
		Name: "completion", Usage: "print a completion script", ArgsUsage: "bash|zsh|fish", Hidden: true,
		Action: func(c *urfave.Context) error {
			script, err := completionScript(c.App, c.Args().First())
			if err != nil {
				return err
			}
			_, err = io.WriteString(c.App.Writer, script)
			return err
		},
	}
}

func completionScript(app *urfave.App, shell string) (string, error) {
	cases := completionCases("", app.Commands, []string{"--version"})
	switch shell {
	case "bash":
		function := "_" + strings.ReplaceAll(app.Name, "-", "_")
		return fmt.Sprintf(bashScript, app.Name, function, cases), nil
	case "zsh":
		return fmt.Sprintf(zshScript, app.Name, cases), nil
	case "fish":
		return app.ToFishCompletion()
	}
	return "", Usagef("no completion for %q; use bash, zsh or fish", shell)
}

// completionCases returns the arms of a shell case over the words typed so
// far, longest command first. The scripts never run the program, so pressing
// Tab cannot start a command.
func completionCases(path string, commands []*urfave.Command, flags []string) string {
	var arms string
	var names []string
	for _, cmd := range commands {
		if cmd.Hidden {
			continue
		}
		var own []string
		for _, f := range cmd.VisibleFlags() {
			own = append(own, "--"+f.Names()[0])
		}
		names = append(names, cmd.Name)
		arms += completionCases(path+cmd.Name+" ", cmd.Subcommands, own)
	}
	return arms + fmt.Sprintf("\t%q*) subs=%q flags=%q ;;\n", path, strings.Join(names, " "), strings.Join(append(flags, "--help"), " "))
}

const bashScript = `%[2]s() {
	local cur=${COMP_WORDS[COMP_CWORD]} subs flags
	case "${COMP_WORDS[*]:1:COMP_CWORD-1} " in
%[3]s	esac
	[[ $cur == -* ]] && subs=$flags
	mapfile -t COMPREPLY < <(compgen -W "$subs" -- "$cur")
}
complete -o default -F %[2]s %[1]s
`

const zshScript = `#compdef %[1]s
local subs flags
case "${words[2,CURRENT-1]} " in
%[2]sesac
[[ ${words[CURRENT]} == -* ]] && subs=$flags
if [[ -n $subs ]]; then compadd -- ${=subs}; else _files; fi
`
