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
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const maxPools = 64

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
func Gateway(c *urfave.Context, pools []string) (g gateway.Config, err error) {
	if len(pools) > maxPools {
		return g, cli.Usagef("one gateway serves at most %d pools; start another for the rest", maxPools)
	}
	var shared Process
	for i, name := range pools {
		s, err := Load(c, name)
		if err != nil {
			return g, err
		}
		if i == 0 {
			shared = s.Process
		}
		if key := differs(shared, s.Process); key != "" {
			return g, cli.Usagef("pools %s and %s differ in %s, which one process has only once; give --%[3]s, or serve each by itself", pools[0], name, key)
		}
		p, err := s.pool(name)
		if err != nil {
			return g, cli.Exit(cli.ExitUsage, err)
		}
		if err := clash(g.Pools, p); err != nil {
			return g, cli.Exit(cli.ExitUsage, err)
		}
		p.Takeover = c.Bool("takeover")
		g.Pools = append(g.Pools, p)
	}
	g.Insecure = shared.Insecure
	g.Metrics = shared.Metrics
	g.TLS, err = shared.tls()
	if err != nil {
		return g, cli.Exit(cli.ExitUsage, err)
	}
	log, err := shared.Logger(c)
	if err != nil {
		return g, err
	}
	g.ClientConfig, err = shared.Client(log)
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
	}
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

func clash(earlier []gateway.PoolConfig, p gateway.PoolConfig) error {
	for _, o := range earlier {
		shared := slices.IndexFunc(p.Listen, func(a listen.Addr) bool { return slices.Contains(o.Listen, a) })
		switch {
		case o.Name == p.Name:
			return fmt.Errorf("pool %s is named twice", p.Name)
		case o.Device == p.Device && p.Device != "" && p.Device != device.Auto:
			return fmt.Errorf("pools %s and %s cannot both be %s; use --device auto", o.Name, p.Name, p.Device)
		case shared >= 0 && !slices.Equal(o.Listen, p.Listen):
			return fmt.Errorf("pools %s and %s share %s; give them the same listen list, or addresses of their own", o.Name, p.Name, p.Listen[shared])
		case shared >= 0 && !o.SocketGroup.Same(p.SocketGroup):
			return fmt.Errorf("pools %s and %s share %s; give them the same socket-group, or addresses of their own", o.Name, p.Name, p.Listen[shared])
		}
	}
	return nil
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
