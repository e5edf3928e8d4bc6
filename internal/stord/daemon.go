// Package stord runs a storage node on the disks that one folder lists, and
// manages that list whether or not the node runs. It decides which disk is whose
// store; it knows nothing of replication, flags or printing.
package stord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// DefaultDir is the folder of a daemon that is given none.
const DefaultDir = "/var/lib/rmr"

// A stop that shows progress gets this many times StopTimeout, which by default
// stays below systemd's 90 s.
const maxStopRounds = 8

// Config describes a daemon. Only Dir is required.
type Config struct {
	Dir string
	// Listen defaults to every address with Keys or Insecure, and else to loopback.
	Listen []rtrs.Addr
	Log    zerolog.Logger
	Keys   *rtrs.Keyring
	// KeyFiles are where Keys came from. The status names them, for commands that speak to the daemon's peers.
	KeyFiles  []string
	Plaintext bool
	RDMATOS   uint8
	Insecure  bool
	IO        disk.Mode
	Metrics   metrics.Addr
	// Version, Zone, ChecksumMemory and NoChecksums are those of [node.Config].
	Version, Zone  string
	ChecksumMemory int64
	NoChecksums    bool
	// StopTimeout is how long Close waits for disks that show no progress; default 10 s.
	StopTimeout time.Duration

	wrap func(node.Disk) node.Disk // lets tests make a disk misbehave
}

// Daemon is a running storage node.
type Daemon struct {
	cfg      Config
	lock     *os.File
	endpoint *rtrs.Endpoint
	node     *node.Node
	catalog  *catalog
	control  *control.Server
	metrics  *metrics.Server
	endScans context.CancelFunc
	scans    sync.WaitGroup
	close    func() error
}

// Start takes the folder, attaches the stores that it can, and listens.
func Start(cfg Config) (*Daemon, error) {
	cfg.StopTimeout = cmp.Or(cfg.StopTimeout, 10*time.Second)
	d := &Daemon{cfg: cfg, endScans: func() {}}
	d.close = sync.OnceValue(d.stop)
	if err := d.start(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Daemon) start() error {
	listen, err := d.cfg.listenAddrs()
	if err != nil {
		return err
	}
	dir, err := newFolder(d.cfg.Dir)
	if err != nil {
		return err
	}
	lock, running, err := dir.lockOrFind(context.Background())
	if err != nil {
		return err
	}
	if running != nil {
		return fmt.Errorf("another rmr-stord (pid %d) is using %s; stop it, or give this one its own --dir", running.PID, dir)
	}
	d.lock = lock
	d.catalog, err = openCatalog(dir)
	if err != nil {
		return err
	}
	if err := d.startNode(listen); err != nil {
		return err
	}
	if d.cfg.Metrics.HostPort != "" {
		d.metrics, err = metrics.Serve(metrics.Config{Addr: d.cfg.Metrics, Log: d.cfg.Log, Collect: d.collect, Health: d.Health})
		if err != nil {
			return err
		}
	}
	d.control, err = control.Listen(dir.socketName(), d.methods())
	if err != nil {
		return err
	}
	if err := announce(lock, d.control.Socket); err != nil {
		d.cfg.Log.Warn().Err(err).Msg("commands will find this daemon only if they have its RMR_RUN_DIR")
	}
	ctx, cancel := context.WithCancel(context.Background())
	d.endScans = cancel
	d.scans.Go(func() { d.catalog.watch(ctx) })
	d.logStart(listen)
	return nil
}

// startNode attaches the stores before it listens, or gateways would find them missing.
func (d *Daemon) startNode(listen []rtrs.Addr) error {
	host, _ := os.Hostname()
	d.endpoint = rtrs.NewEndpoint(rtrs.Config{Log: d.cfg.Log, Name: host, Keys: d.cfg.Keys, Plaintext: d.cfg.Plaintext, RDMATOS: d.cfg.RDMATOS})
	n, err := node.New(node.Config{
		Endpoint: d.endpoint, Log: d.cfg.Log, Listen: listen, Storage: d.catalog,
		Version: d.cfg.Version, Zone: d.cfg.Zone, ChecksumMemory: d.cfg.ChecksumMemory, NoChecksums: d.cfg.NoChecksums,
	})
	if err != nil {
		return err
	}
	d.node = n
	d.catalog.node = n
	d.catalog.log = d.cfg.Log
	d.catalog.mode = d.cfg.IO
	d.catalog.wrap = d.cfg.wrap
	d.catalog.attachAll()
	if err := n.Listen(); err != nil {
		return fmt.Errorf("%w; --listen chooses the address", err)
	}
	return nil
}

func (d *Daemon) logStart(listen []rtrs.Addr) {
	log := d.cfg.Log
	if d.cfg.Keys == nil && !loopbackOnly(listen) {
		log.Warn().Msg("there is no key: whoever can reach this daemon can read and overwrite its stores")
	}
	if d.cfg.Keys == nil && !d.cfg.Insecure && len(d.cfg.Listen) == 0 {
		log.Info().Msg("other hosts cannot connect until the daemon has a key; make one with 'rmr-nbd keygen FILE' and give --key-file FILE")
	}
	log.Info().Stringer("dir", d.catalog.dir).Str("address", rtrs.FormatPaths(d.Addrs())).Msg("listening")
}

// Addrs returns where the daemon listens, with the ports that it was given.
func (d *Daemon) Addrs() []rtrs.Addr { return d.node.Server().Addrs() }

// Close stops the stores in order and frees the folder. It leaves behind a
// disk that is stuck, and says so; such a store recovers as after a crash.
func (d *Daemon) Close() error { return d.close() }

func (d *Daemon) stop() error {
	d.endScans()
	if d.metrics != nil {
		d.metrics.Close()
	}
	if d.control != nil {
		d.control.Close()
	}
	if d.lock != nil {
		defer d.lock.Close()
	}
	if d.endpoint != nil {
		defer d.endpoint.Close()
	}
	if d.node == nil {
		return nil
	}
	done := make(chan error, 1)
	go func() {
		last := d.node.Status()
		err := d.node.Close()
		d.scans.Wait()
		d.catalog.close(last)
		done <- err
	}()
	before := d.catalog.progress()
	for round := 1; ; round++ {
		select {
		case err := <-done:
			return err
		case <-time.After(d.cfg.StopTimeout):
		}
		now := d.catalog.progress()
		if now == before || round == maxStopRounds {
			stuck := cmp.Or(strings.Join(d.catalog.heldPaths(), ", "), d.catalog.dir.String())
			return fmt.Errorf("gave up waiting for %s; check the disk; its store will recover as after a crash", stuck)
		}
		before = now
	}
}
