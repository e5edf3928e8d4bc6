package main

import (
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/csi/controller"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const sweepEvery = time.Minute

func controllerCommand() *urfave.Command {
	return &urfave.Command{
		Name: "controller", Usage: "create, publish, expand, snapshot and delete volumes",
		Description: "It keeps nothing on disk, and needs no privilege. Name every storage node that has volumes or\n" +
			"may get some. A volume that is on none of them counts as deleted.",
		Flags: pluginFlags(
			&urfave.StringSliceFlag{Name: "member", Usage: "use the storage node at `ADDR`; repeat it for each node, and join one node's paths with commas (required)"},
		),
		Action: runController,
	}
}

func runController(c *urfave.Context) error {
	p, err := readPlugin(c)
	if err != nil {
		return err
	}
	nodes, err := storageNodes(c)
	if err != nil {
		return err
	}
	if _, err := control.MakeRunDir(); err != nil {
		return err
	}
	listener, err := p.endpoint.Listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	service, err := controller.Start(controller.Config{ClientConfig: p.client, Nodes: nodes, SweepEvery: sweepEvery})
	if err != nil {
		return err
	}
	defer service.Close()
	server := p.newServer()
	spec.RegisterControllerServer(server, service)
	return p.serve(c, server, listener)
}

func storageNodes(c *urfave.Context) ([][]rtrs.Addr, error) {
	var s settings.Settings
	if err := cli.OverrideList(c, "member", &s.Members); err != nil {
		return nil, err
	}
	if len(s.Members) == 0 {
		return nil, cli.Usagef("--member is missing; give the address of each storage node")
	}
	return s.MemberAddrs("")
}
