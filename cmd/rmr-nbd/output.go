package main

import (
	"fmt"
	"strconv"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/doctor"
)

// say prints a line of a command's result.
func say(c *urfave.Context, format string, args ...any) {
	fmt.Fprintln(c.App.Writer, cli.Printable(fmt.Sprintf(format, args...)))
}

// warn prints findings beside a command's result. They never change its exit status.
func warn(c *urfave.Context, pool string, findings []doctor.Finding) {
	for _, f := range findings {
		warnOf(c, pool, fmt.Sprintf("%s: %s; %s", f.Subject, f.Text, f.Cure))
	}
}

func warnOf(c *urfave.Context, pool, text string) {
	fmt.Fprintln(c.App.ErrWriter, cli.Printable(fmt.Sprintf("%s: warning: pool %s: %s", c.App.Name, pool, text)))
}

func memberList(ids []int) string {
	words := make([]string, len(ids))
	for i, id := range ids {
		words[i] = strconv.Itoa(id)
	}
	if len(ids) == 1 {
		return "member " + words[0]
	}
	return "members " + strings.Join(words, ", ")
}

// reachFlags repeats the flags with which this command has found the pool, for a
// command that it suggests.
func reachFlags(c *urfave.Context) string {
	var words []string
	if c.IsSet("config") {
		words = append(words, "--config", c.String("config"))
	}
	for _, name := range []string{"member", "key-file"} {
		for _, value := range c.StringSlice(name) {
			words = append(words, "--"+name, value)
		}
	}
	if c.IsSet("encrypt") {
		words = append(words, fmt.Sprintf("--encrypt=%t", c.Bool("encrypt")))
	}
	flags := ""
	for _, word := range words {
		flags += " " + cli.ShellQuote(word)
	}
	return flags
}
