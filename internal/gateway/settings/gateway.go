package settings

import (
	"crypto/tls"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/rs/zerolog"
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Client says how to talk to the members.
func (p Process) Client(log zerolog.Logger) (gateway.ClientConfig, error) {
	keys, err := p.Keys()
	return gateway.ClientConfig{
		Log: log, Keys: keys, Plaintext: p.Plaintext(), RDMATOS: p.RDMATOS.Byte, QueueDepth: p.QueueDepth.N,
		IOTimeout: p.IOTimeout.Duration.Duration, Policy: p.Policy.Value, MaxReconnects: p.MaxReconnects.N, Connections: p.Connections.N,
	}, err
}

// MemberAddrs returns the members, of which there must be some.
func (s Settings) MemberAddrs(pool string) ([][]rtrs.Addr, error) {
	if len(s.Members) == 0 {
		return nil, cli.Usagef("pool %s: no member is known: %s; give --member ADDR, or list them in that file, under %s",
			pool, s.WhyNoMembers(pool), config.Table("pool", pool))
	}
	members := config.Addrs(s.Members)
	for _, a := range slices.Concat(members...) {
		if a.Scheme == rtrs.SchemeMem || a.Host == "" || a.Port == 0 {
			err := fmt.Errorf("member %s: use [tcp://|rdma://]HOST[:PORT], with a port other than 0", a)
			if pool == "" {
				return nil, cli.Usagef("%w", err)
			}
			return nil, cli.Usagef("pool %s: %w", pool, err)
		}
	}
	return members, nil
}

// Gateway returns the config with which `serve` serves these pools.
func Gateway(c *urfave.Context, pools []string) (gateway.Config, error) {
	f, err := readLayers(c)
	if err != nil {
		return gateway.Config{}, err
	}
	shared, configs, err := f.serving(c, pools)
	if err != nil {
		return gateway.Config{}, err
	}
	return shared.gateway(c, configs)
}

// serving returns the settings with which one process serves these pools.
func (f layers) serving(c *urfave.Context, pools []string) (shared Process, configs []gateway.PoolConfig, err error) {
	if len(pools) > gateway.MaxPools {
		return shared, nil, cli.Exit(cli.ExitUsage, gateway.ErrTooMany)
	}
	for i, name := range pools {
		s, err := f.settings(c, name)
		if err != nil {
			return shared, nil, err
		}
		if i == 0 {
			shared = s.Process
		}
		if key := differs(shared, s.Process); key != "" {
			return shared, nil, cli.Usagef("pools %s and %s differ in %s, which all pools of a gateway share; give --%[3]s, or run a gateway for each", pools[0], name, key)
		}
		p, err := s.pool(name)
		if err != nil {
			return shared, nil, cli.Exit(cli.ExitUsage, err)
		}
		configs = append(configs, p)
	}
	if err := gateway.CheckPools(configs); err != nil {
		return shared, nil, cli.Exit(cli.ExitUsage, err)
	}
	return shared, configs, nil
}

// gateway returns the config with which a process starts.
func (p Process) gateway(c *urfave.Context, pools []gateway.PoolConfig) (g gateway.Config, err error) {
	g = gateway.Config{Pools: pools, Insecure: p.Insecure, Metrics: p.Metrics}
	for i := range g.Pools {
		g.Pools[i].Takeover = c.Bool("takeover")
	}
	if err := gateway.CheckPools(g.Pools); err != nil {
		return g, cli.Exit(cli.ExitUsage, err)
	}
	g.TLS, err = p.tls()
	if err != nil {
		return g, cli.Exit(cli.ExitUsage, err)
	}
	log, err := p.Logger(c)
	if err != nil {
		return g, err
	}
	g.ClientConfig, err = p.Client(log)
	return g, err
}

// differs returns the first key whose values differ, or "".
func differs(a, b Process) string {
	for _, f := range reflect.VisibleFields(reflect.TypeFor[Process]()) {
		value := func(p Process) any { return reflect.ValueOf(p).FieldByIndex(f.Index).Interface() }
		if key := f.Tag.Get("toml"); key != "" && !reflect.DeepEqual(value(a), value(b)) {
			return key
		}
	}
	return ""
}

func (s Settings) pool(name string) (p gateway.PoolConfig, err error) {
	p = gateway.PoolConfig{
		Name: name, Listen: s.Listen, Device: s.Device.Path,
		Grace: s.Grace.Duration, WaitTimeout: s.WaitTimeout.Duration, ReadOnly: s.ReadOnly, KeepSlowMembers: s.KeepSlow,
		Standby: s.Standby,
	}
	p.Migratable = s.Migratable
	p.Members, err = s.MemberAddrs(name)
	if err != nil {
		return p, err
	}
	p.SocketGroup, err = listen.LookupGroup(s.SocketGroup)
	if err != nil {
		return p, fmt.Errorf("pool %s: %w", name, err)
	}
	if len(p.Listen) == 0 && p.Device == "" {
		p.Listen, err = DefaultListen(name)
	}
	return p, err
}

// DefaultListen is POOL.sock in the folder for sockets, which it creates.
func DefaultListen(pool string) ([]listen.Addr, error) {
	dir, err := control.MakeRunDir()
	if err != nil {
		return nil, err
	}
	a, err := listen.Parse("unix://" + filepath.Join(dir, pool+".sock"))
	if err != nil {
		return nil, fmt.Errorf("%w with --listen or RMR_RUN_DIR", err)
	}
	return []listen.Addr{a}, nil
}

func (p Process) tls() (*tls.Config, error) {
	if p.TLSCert == "" && p.TLSKey == "" && p.TLSCA == "" {
		return nil, nil
	}
	if p.TLSCert == "" || p.TLSKey == "" || p.TLSCA == "" {
		return nil, errors.New("NBD over TLS needs all of --tls-cert, --tls-key and --tls-ca")
	}
	return nbd.LoadTLS(p.TLSCert, p.TLSKey, p.TLSCA)
}
