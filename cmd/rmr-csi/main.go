// Command rmr-csi is the Kubernetes driver of RMR for NBD. docs/kubernetes.md describes it.
package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
)

func main() { cli.Main(newApp()) }

func newApp() *urfave.App {
	return &urfave.App{
		Name:  "rmr-csi",
		Usage: "provide replicated volumes to Kubernetes",
		Description: "This is the CSI driver csi.rmr-nbd.io. Each volume is a pool, whose members are rmr-stord daemons.\n" +
			"A cluster runs one controller, and the node plugin on each host that uses volumes.",
		Commands: []*urfave.Command{controllerCommand(), nodeCommand(), detachCommand()},
	}
}
