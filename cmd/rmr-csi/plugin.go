package main

import (
	"cmp"
	"net"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
)

// pluginFlags returns a command's own flags among those that the controller and the node plugin share.
func pluginFlags(own ...urfave.Flag) []urfave.Flag {
	endpoint := &urfave.StringFlag{Name: "endpoint", Usage: "serve CSI on the socket `unix://PATH` (required)"}
	timeout := &urfave.StringFlag{Name: "io-timeout", Usage: "give up on a storage node that makes no progress for `DURATION`", DefaultText: "5s"}
	return slices.Concat([]urfave.Flag{endpoint}, own, cli.KeyFlags(), []urfave.Flag{timeout}, cli.LogFlags())
}

// plugin is what the flags of pluginFlags say.
type plugin struct {
	endpoint csi.Endpoint
	client   gateway.ClientConfig // with the log
}

func readPlugin(c *urfave.Context) (p plugin, err error) {
	if !c.IsSet("endpoint") {
		return p, cli.Usagef("--endpoint is missing; give the socket to serve, as in --endpoint unix:///csi/csi.sock")
	}
	var process settings.Process
	err = cmp.Or(
		cli.OverrideText(c, "endpoint", &p.endpoint),
		cli.OverrideText(c, "io-timeout", &process.IOTimeout),
		process.Override(c),
	)
	if err != nil {
		return p, err
	}
	log, err := process.Logger(c)
	if err != nil {
		return p, err
	}
	p.client, err = process.Client(log)
	return p, err
}

// newServer returns a server that has the identity service.
func (p plugin) newServer() *csi.Server {
	server := csi.NewServer(p.client.Log)
	spec.RegisterIdentityServer(server, csi.Identity{Version: cli.Release()})
	return server
}

// serve answers calls until the process is told to stop.
func (p plugin) serve(c *urfave.Context, server *csi.Server, listener net.Listener) error {
	cli.SurviveHangup()
	p.client.Log.Info().Stringer("endpoint", p.endpoint).Str("version", cli.Version()).Msgf("serving the CSI %s service", c.Command.Name)
	return server.Serve(c.Context, listener)
}
