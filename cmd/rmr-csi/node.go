package main

import (
	"cmp"
	"slices"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/csi/node"
	"github.com/rmr-nbd/rmr/internal/systemd"
)

const (
	defaultStateDir       = "/var/lib/kubelet/plugins/" + csi.DriverName + "/state"
	defaultGrace          = 10 * time.Minute
	defaultUnstageTimeout = time.Minute
	// minGrace leaves a node the time to pull a new image.
	minGrace = 5 * time.Minute
)

func nodeCommand() *urfave.Command {
	own := []urfave.Flag{
		&urfave.StringFlag{Name: "node-id", Usage: "the `NAME` of this Kubernetes node (required)"},
		&urfave.StringFlag{Name: "zone", Usage: "have new volumes keep a copy on a storage node of `ZONE`", DefaultText: "the node id"},
		&urfave.StringFlag{Name: "state-dir", Usage: "record the staged volumes in `DIR`, which must outlive the container", DefaultText: defaultStateDir},
		&urfave.StringFlag{Name: "registration-dir", Usage: "register with the kubelet that watches `DIR`, and that finds the endpoint under the same path"},
		&urfave.StringFlag{Name: "tools-cgroup", Usage: "run mkfs, mount and the like in the cgroup `DIR`, so that they cannot hold up the container's restart"},
		&urfave.StringFlag{Name: "grace", Usage: "let I/O wait for the next plugin for `DURATION`, at least 5m", DefaultText: "10m"},
		&urfave.StringFlag{Name: "unstage-timeout", Usage: "unstage by force a volume whose pool has not served for `DURATION`", DefaultText: "1m"},
		&urfave.StringFlag{Name: "metrics", Usage: "serve the gateway's metrics on `HOST:PORT`"},
	}
	return &urfave.Command{
		Name:  "node",
		Usage: "attach and mount volumes on this host",
		Description: "The node plugin serves each staged volume as /dev/nbdX. When it stops or is killed, the devices and mounts\n" +
			"stay, and their I/O waits for the next plugin. It formats only a volume of which every byte is zero.",
		Flags:  pluginFlags(slices.Concat(own, cli.ProfileFlags())...),
		Action: runNode,
	}
}

func runNode(c *urfave.Context) error {
	p, err := readPlugin(c)
	if err != nil {
		return err
	}
	nodeConfig, registrationDir, err := readNode(c)
	if err != nil {
		return err
	}
	nodeConfig.Client = p.client
	systemd.Protect(p.client.Log)
	stopProfile, err := cli.StartProfile(c)
	if err != nil {
		return err
	}
	defer stopProfile()
	service, err := node.Start(c.Context, nodeConfig)
	if err != nil {
		return err
	}
	defer service.Close()
	listener, err := p.endpoint.Listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	if registrationDir != "" {
		unregister, err := node.Register(registrationDir, p.endpoint, p.client.Log)
		if err != nil {
			return err
		}
		defer unregister()
	}
	server := p.newServer()
	spec.RegisterNodeServer(server, service)
	return p.serve(c, server, listener)
}

func readNode(c *urfave.Context) (n node.Config, registrationDir string, err error) {
	state := config.FileName{Path: defaultStateDir}
	grace := config.Duration{Duration: defaultGrace}
	unstageTimeout := config.Duration{Duration: defaultUnstageTimeout}
	var registration, cgroup config.FileName
	err = cmp.Or(
		cli.OverrideText(c, "state-dir", &state),
		cli.OverrideText(c, "registration-dir", &registration),
		cli.OverrideText(c, "tools-cgroup", &cgroup),
		cli.OverrideText(c, "grace", &grace),
		cli.OverrideText(c, "unstage-timeout", &unstageTimeout),
		cli.OverrideText(c, "metrics", &n.Metrics),
	)
	n.NodeID = strings.TrimSpace(c.String("node-id"))
	n.Zone = cmp.Or(strings.TrimSpace(c.String("zone")), n.NodeID)
	n.StateDir = state.Path
	n.ToolsCgroup = cgroup.Path
	n.Grace = grace.Duration
	n.UnstageTimeout = unstageTimeout.Duration
	n.DetachCommand = []string{"/proc/self/exe", detachCommandName}
	switch {
	case err != nil:
	case n.NodeID == "" || len(n.NodeID) > csi.MaxHost:
		err = cli.Usagef("--node-id must be the name of this Kubernetes node, of 1 to %d bytes", csi.MaxHost)
	case n.Grace < minGrace:
		err = cli.Usagef("--grace: %v is too short for a restart of the plugin's pod; give at least 5m", n.Grace)
	case n.UnstageTimeout < time.Second:
		err = cli.Usagef("--unstage-timeout: %v would give up writes that could still be flushed; give at least 1s", n.UnstageTimeout)
	}
	return n, registration.Path, err
}

const detachCommandName = "detach"

// detachCommand is run by the node plugin, which must do no I/O on its devices itself.
func detachCommand() *urfave.Command {
	return &urfave.Command{
		Name:      detachCommandName,
		Hidden:    true,
		ArgsUsage: "POOL",
		Flags:     []urfave.Flag{&urfave.BoolFlag{Name: "force"}},
		Action:    func(c *urfave.Context) error { return node.Detach(c.Context, c.Args().First(), c.Bool("force")) },
	}
}
