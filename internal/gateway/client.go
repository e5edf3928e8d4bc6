package gateway

import (
	"fmt"
	"os"
	"runtime"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Client is an [rmr.Client] that owns its endpoint.
type Client struct {
	*rmr.Client
	Endpoint *rtrs.Endpoint
	process  string // as members and other gateways call it
	clones   *cloneRunner
}

// NewClient returns a client for that many pools. It connects to nobody yet.
func NewClient(c ClientConfig, pools int) (*Client, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("this host's name: %w", err)
	}
	endpoint := rtrs.NewEndpoint(rtrs.Config{
		Log: c.Log, Name: holderName(host), Keys: c.Keys, Plaintext: c.Plaintext, RDMATOS: c.RDMATOS,
	})
	name := host
	if c.Recovering {
		name = "recover on " + host
	}
	client, err := rmr.NewClient(rmr.ClientConfig{
		Endpoint: endpoint, Log: c.Log, Name: name, Pools: pools,
		QueueDepth: c.QueueDepth, IOTimeout: c.IOTimeout, Policy: c.Policy, MaxReconnects: c.MaxReconnects,
		Connections: c.Connections, SpareConnections: c.spareConnections(),
	})
	if err != nil {
		endpoint.Close()
		return nil, err
	}
	return &Client{client, endpoint, holderName(host), newCloneRunner(c)}, nil
}

// spareConnections gives a pool of three members about as many readers as the host has CPUs,
// unless the operator has chosen the number of connections.
func (c ClientConfig) spareConnections() int {
	const cpusForEach, most = 4, 8
	if c.Connections > 0 {
		return 0
	}
	connections := min(runtime.GOMAXPROCS(0)/cpusForEach, most)
	return max(connections-1, 0)
}

// holderName is what members, and through them refused gateways, call this process.
func holderName(host string) string { return fmt.Sprintf("%s (pid %d)", host, os.Getpid()) }

// Close ends every session.
func (c *Client) Close() {
	c.clones.stop()
	c.Client.Close()
	c.Endpoint.Close()
}
