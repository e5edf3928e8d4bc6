package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func waitCommand() *urfave.Command {
	return &urfave.Command{
		Name: "wait", Usage: "wait until a pool is healthy", ArgsUsage: "POOL",
		Description: "It also waits for a gateway to start. If it gives up, its exit status is that of status.",
		Flags:       poolFlags(&urfave.StringFlag{Name: "timeout", Usage: "give up after `TIME`, as in 30s or 5m", DefaultText: "never"}, localFlag()),
		Action:      poolAction(wait),
	}
}

func wait(c *urfave.Context, pool string) error {
	var timeout config.Duration
	if err := cli.OverrideText(c, "timeout", &timeout); err != nil {
		return err
	}
	if c.IsSet("member") || c.IsSet("config") {
		if _, err := settings.Load(c, pool); err != nil {
			return err
		}
	}
	if timeout.Duration > 0 {
		var cancel context.CancelFunc
		c.Context, cancel = context.WithTimeout(c.Context, timeout.Duration)
		defer cancel()
	}
	display := waitDisplay{c: c}
	var last gateway.Status
	seen := "pool " + pool + ": no answer"
	for c.Err() == nil && !last.Ended() {
		s, err := look(c, pool)
		switch {
		case err == nil && s.State == rmr.Healthy:
			display.finish(true)
			say(c, "%s", s.Summary())
			return nil
		case err == nil:
			last = s
			seen = s.Summary()
		case c.Err() != nil:
			continue
		default:
			last = gateway.Status{}
			seen = err.Error()
		}
		display.show(last, seen)
		pause := 50 * time.Millisecond
		if s.Gateway == nil && !errors.Is(err, errNoMembers) && !c.Bool("local") {
			pause = 500 * time.Millisecond // Each survey connects anew.
		}
		select {
		case <-c.Done():
		case <-time.After(pause):
		}
	}
	display.finish(false)
	code := exitWorse
	if last.Serving() {
		code = exitDegraded
	}
	return cli.Exit(code, fmt.Errorf("gave up waiting; %s", seen))
}

// waitDisplay prints each new state, and the progress of a resync under it.
type waitDisplay struct {
	c        *urfave.Context
	line     string
	progress *cli.Progress
	total    int64
}

func (d *waitDisplay) show(s gateway.Status, line string) {
	if line != d.line {
		d.finish(false)
		d.line = line
		fmt.Fprintln(d.c.App.ErrWriter, cli.Printable(line))
	}
	var left int64
	for _, m := range s.Members {
		if m.State == rmr.MemberSyncing {
			left += m.DirtyBytes
		}
	}
	if d.progress == nil && left > 0 {
		d.progress = cli.NewProgress(d.c.App.ErrWriter, "resync")
		d.total = 0
	}
	if d.progress != nil {
		d.total = max(d.total, left)
		d.progress.Set(d.total-left, d.total)
	}
}

func (d *waitDisplay) finish(complete bool) {
	if d.progress == nil {
		return
	}
	if complete {
		d.progress.Set(d.total, d.total)
	}
	d.progress.Close()
	d.progress = nil
}
