// Package cli holds what both commands do alike on the command line: parsing,
// exit statuses, common flags, logs, questions and progress. It knows nothing
// of pools or stores.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	urfave "github.com/urfave/cli/v2"
)

// Main runs the app and exits. The first SIGINT or SIGTERM cancels the
// command's context, and the second ends the process.
func Main(app *urfave.App) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(Run(ctx, app, os.Args))
}

// SurviveHangup keeps a daemon running when its terminal or its log's reader goes away.
func SurviveHangup() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
}

// Run runs the app, prints its error and returns the exit status. It adds
// --version and the hidden commands man and completion.
//
// Flags belong to the commands that have an Action, and may stand anywhere on
// the line. The number of arguments is checked against the command's ArgsUsage,
// which has forms such as "POOL ID", "[POOL]" and "POOL...".
func Run(ctx context.Context, app *urfave.App, args []string) int {
	app.Version = Version()
	app.HideHelpCommand = true // It would take a pool called "help" or "h" for itself.
	app.DisableSliceFlagSeparator = true
	app.ExitErrHandler = func(*urfave.Context, error) {}
	app.OnUsageError = onUsageError
	app.Action = needCommand
	app.Commands = append(app.Commands, manCommand(), completionCommand())
	prepare(app.Commands)
	app.Setup()

	line, err := reorder(app.Commands, args[1:])
	if err != nil {
		return report(app, err)
	}
	if err := app.RunContext(ctx, append([]string{app.Name}, line...)); err != nil {
		return report(app, err)
	}
	return 0
}

// report prints an error, and returns its exit status.
func report(app *urfave.App, err error) int {
	if text := err.Error(); text != "" {
		fmt.Fprintf(app.ErrWriter, "%s: %s\n", app.Name, printable(text, "\n"))
	}
	if e, ok := errors.AsType[exitError](err); ok {
		return e.status
	}
	return ExitFailure
}

func prepare(commands []*urfave.Command) {
	for _, cmd := range commands {
		cmd.OnUsageError = onUsageError
		cmd.HideHelpCommand = true
		if len(cmd.Subcommands) > 0 {
			cmd.Action = needCommand
			prepare(cmd.Subcommands)
			continue
		}
		action := cmd.Action
		cmd.Action = func(c *urfave.Context) error {
			if err := checkArgs(c); err != nil {
				return err
			}
			return action(c)
		}
	}
}

func onUsageError(c *urfave.Context, err error, _ bool) error {
	cause := strings.NewReplacer("flag provided but not defined: -", "unknown flag --", " for flag -", " for --").Replace(err.Error())
	return Usagef("%s; see '%s --help'", cause, c.Command.HelpName)
}

func needCommand(c *urfave.Context) error {
	var names []string
	for _, cmd := range c.Command.VisibleCommands() {
		names = append(names, cmd.Name)
	}
	problem := "a command is needed"
	if c.Args().Present() {
		problem = fmt.Sprintf("unknown command %q", c.Args().First())
	}
	return Usagef("%s; use one of %s, or see '%s --help'", problem, strings.Join(names, ", "), c.Command.HelpName)
}

func checkArgs(c *urfave.Context) error {
	usage := strings.TrimSpace(c.Command.HelpName + " " + c.Command.ArgsUsage)
	words := strings.Fields(c.Command.ArgsUsage)
	for i, word := range words {
		if i >= c.NArg() && !strings.HasPrefix(word, "[") {
			return Usagef("%s is missing; usage: %s", strings.TrimSuffix(word, "..."), usage)
		}
	}
	if c.NArg() > len(words) && !strings.Contains(c.Command.ArgsUsage, "...") {
		return Usagef("unexpected argument %q; usage: %s", c.Args().Get(len(words)), usage)
	}
	return nil
}
