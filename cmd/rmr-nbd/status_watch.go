package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

// watch redraws a terminal, and elsewhere prints a line whenever it differs.
func watch(c *urfave.Context) error {
	var last string
	var result error
	tick := time.Tick(time.Second)
	for {
		all, err := lookAtAll(c)
		if c.Err() != nil {
			return result
		}
		result = statusExit(all, nil)
		if err != nil {
			result = cli.Exit(exitWorse, nil) // The frame shows the error.
		}
		text := watchFrame(c, all, err)
		if text != last || c.Bool("json") {
			fmt.Fprint(c.App.Writer, text)
		}
		if err != nil && c.Bool("json") {
			fmt.Fprintln(c.App.ErrWriter, cli.Printable(err.Error()))
		}
		last = text
		select {
		case <-c.Done():
			return result
		case <-tick:
		}
	}
}

func watchFrame(c *urfave.Context, all []gateway.Status, err error) string {
	var b strings.Builder
	switch {
	case c.Bool("json"):
		for _, s := range all {
			_ = json.NewEncoder(&b).Encode(s) // It was decoded from JSON, or made of the same types.
		}
		return b.String()
	case cli.IsTerminal(c.App.Writer):
		b.WriteString("\x1b[H\x1b[2J" + newScreen(c).render(all))
	default:
		for _, s := range all {
			b.WriteString(cli.Printable(s.Summary()))
			for _, m := range s.Members {
				if m.DirtyBytes > 0 {
					fmt.Fprintf(&b, "; member %d: %s", m.ID, syncLeft(s, m))
				}
			}
			b.WriteByte('\n')
		}
	}
	if err != nil {
		b.WriteString(cli.Printable(err.Error()) + "\n")
	}
	return b.String()
}
