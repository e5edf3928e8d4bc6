package main

import (
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/doctor"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// warn prints findings beside a command's result. They never change its exit status.
func warn(c *urfave.Context, pool string, findings []doctor.Finding) {
	for _, f := range findings {
		warnOf(c, pool, fmt.Sprintf("%s: %s; %s", f.Subject, f.Text, f.Cure))
	}
}

func warnOf(c *urfave.Context, pool, text string) {
	fmt.Fprintln(c.App.ErrWriter, cli.Printable(fmt.Sprintf("%s: warning: pool %s: %s", c.App.Name, pool, text)))
}

// warnOfDisks judges the disk of one node or, without paths, those of all members.
// It is silent if the gateway cannot tell, as one of release 1 cannot.
func warnOfDisks(c *urfave.Context, r gateway.Remote, paths []rtrs.Addr) {
	s, err := gateway.GetStatus.Call(c.Context, r.Socket, control.None{}, nil)
	if err != nil {
		return
	}
	rooms, err := gateway.GetRooms.Call(c.Context, r.Socket, paths, nil)
	if err != nil {
		return
	}
	warn(c, s.Pool, doctor.JudgeSpace(rooms, s.Size, s.SnapshotSpace))
	if paths != nil {
		warn(c, s.Pool, doctor.JudgeSectors(rooms, s.BlockSize))
	}
}
