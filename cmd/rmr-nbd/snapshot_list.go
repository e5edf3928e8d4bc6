package main

import (
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func listSnapshots(c *urfave.Context, pool string) error {
	var list []rmr.SnapshotInfo
	err := withGateway(c, pool, func(r gateway.Remote) (err error) {
		list, err = fetchSnapshots(c, r)
		return err
	})
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return cli.PrintJSON(c, list)
	}
	if len(list) == 0 {
		say(c, "pool %s has no snapshots", pool)
		return nil
	}
	t := cli.NewTable(c.App.Writer, "")
	t.Row("NAME", "CREATED", "USED", "STATE")
	for _, s := range list {
		t.Row(s.Name, formatCreated(s), size.Format(s.UsedBytes), string(s.State))
	}
	t.End()
	return nil
}

func formatCreated(s rmr.SnapshotInfo) string { return s.Created.Local().Format(time.RFC3339) }
