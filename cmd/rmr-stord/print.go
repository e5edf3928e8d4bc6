package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// say prints one line. Like table, it escapes its text, much of which comes from disks and peers.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, cli.Printable(fmt.Sprintf(format, args...)))
}

type table struct{ w *tabwriter.Writer }

func newTable(w io.Writer, firstRow ...string) *table {
	t := &table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.row(firstRow...)
	return t
}

func (t *table) row(cells ...string) {
	for i := range cells {
		cells[i] = cli.Printable(cells[i])
	}
	fmt.Fprintln(t.w, strings.Join(cells, "\t"))
}

func (t *table) end() { _ = t.w.Flush() }

func printStores(w io.Writer, stores stord.Stores) {
	if len(stores.Listed) == 0 {
		say(w, "no stores")
	} else {
		t := newTable(w, "POOL", "STATE", "MEMBER", "SIZE", "TO FETCH", "PATH")
		for _, s := range stores.Listed {
			switch {
			case s.Member == 0:
				t.row(s.Pool, s.State, "-", "-", "-", s.Path)
			case s.State == stord.Witness:
				t.row(s.Pool, s.State, fmt.Sprint(s.Member), "-", "-", s.Path)
			default:
				t.row(s.Pool, s.State, fmt.Sprint(s.Member), size.Format(s.Size), size.Format(s.DirtyBytes), s.Path)
			}
		}
		t.end()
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
