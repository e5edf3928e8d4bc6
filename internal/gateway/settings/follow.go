package settings

import (
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

// Follower reads the config file for a gateway that serves every pool in it.
type Follower struct {
	flags   *urfave.Context
	running Process
}

// Follow returns the config with which such a gateway starts, and the means to read the file again.
func Follow(c *urfave.Context) (*Follower, gateway.Config, error) {
	shared, pools, err := readAll(c)
	if err != nil {
		return nil, gateway.Config{}, err
	}
	g, err := shared.gateway(c, pools)
	g.Dynamic = true
	return &Follower{flags: c, running: shared}, g, err
}

// Pools returns the pools that the file has now. It refuses a file that changes a setting of
// the process: a new pool would else be served without the key or the TLS that the file promises.
func (f *Follower) Pools() ([]gateway.PoolConfig, error) {
	shared, pools, err := readAll(f.flags)
	if err != nil {
		return nil, err
	}
	if key := differs(f.running, shared); key != "" && len(pools) > 0 {
		return nil, fmt.Errorf("%s changes %s, which is fixed while the gateway runs; set it back, or restart the gateway", File(f.flags), key)
	}
	return pools, nil
}

// readAll refuses a file that is missing or empty, as after a failed copy, since that would remove every pool.
func readAll(c *urfave.Context) (Process, []gateway.PoolConfig, error) {
	f, err := readLayers(c)
	if err != nil {
		return Process{}, nil, err
	}
	if len(f.names) > 0 {
		return f.serving(c, f.names)
	}
	const cure = "name the pools to serve, or give each a table [pool.NAME] in that file"
	switch {
	case f.source.Missing:
		return Process{}, nil, cli.Usagef("%s does not exist; %s", File(c), cure)
	case f.source.Empty():
		return Process{}, nil, cli.Usagef("%s is empty; %s", File(c), cure)
	case c.IsSet("member"):
		return Process{}, nil, cli.Usagef("%s has no pool; %s", File(c), cure)
	}
	top, err := f.settings(c, "")
	return top.Process, nil, err
}
