package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
)

func snapshotCreateCommand() *urfave.Command {
	return &urfave.Command{
		Name: "create", Usage: "take a snapshot, while the pool is in use", ArgsUsage: "POOL NAME",
		Description: "The first snapshot enlarges the stores, thinly, and release 1 refuses the pool from then on.",
		Flags:       poolFlags(unaskedYes()),
		Action:      snapshotAction(createSnapshot),
	}
}

func createSnapshot(c *urfave.Context, pool, name string) error {
	return withGateway(c, pool, func(r gateway.Remote) error {
		err := send(c, gateway.CreateSnapshot, name, "snapshot "+name+" is taken")(r)
		return explainOldGateway(r, err)
	})
}
