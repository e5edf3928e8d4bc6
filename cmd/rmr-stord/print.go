package main

import (
	"fmt"
	"io"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// say prints one line. Like a table, it escapes its text, much of which comes from disks and peers.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, cli.Printable(fmt.Sprintf(format, args...)))
}

func newTable(w io.Writer, firstRow ...string) cli.Table {
	t := cli.NewTable(w, "")
	t.Row(firstRow...)
	return t
}

func printStores(w io.Writer, stores stord.Stores) {
	if len(stores.Listed) == 0 {
		say(w, "no stores")
	} else {
		t := newTable(w, "POOL", "STATE", "MEMBER", "SIZE", "TO FETCH", "PATH")
		for _, s := range stores.Listed {
			switch {
			case s.Member == 0:
				t.Row(s.Pool, s.State, "-", "-", "-", s.Path)
			case s.State == stord.Witness:
				t.Row(s.Pool, s.State, fmt.Sprint(s.Member), "-", "-", s.Path)
			default:
				t.Row(s.Pool, s.State, fmt.Sprint(s.Member), size.Format(s.Size), size.Format(s.DirtyBytes), s.Path)
			}
		}
		t.End()
	}
	for _, s := range stores.Listed {
		if s.Problem != "" {
			say(w, "pool %s: %s", s.Pool, s.Problem)
		}
	}
	for _, file := range stores.Ignored {
		say(w, "ignored: %s", file.Reason)
	}
}

func checksumState(info node.Info) string {
	switch {
	case info.Checksums:
		return "yes"
	case info.FormatVersion > 1:
		return "upgrade unfinished"
	}
	return "no"
}
