package demo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Downtime is how long a member stays dead, which gives the user the time to look at the pool without it.
const Downtime = 15 * time.Second

// member is a storage daemon that returns when it is killed. It remembers its port, because the pool stores it.
type member struct {
	id      int
	config  Config
	log     zerolog.Logger
	process *process // the latest
}

func (c Config) memberDir(id int) string { return filepath.Join(c.Dir, "member"+strconv.Itoa(id)) }

// Store is the file with a member's copy of the pool.
func (c Config) Store(id int) string { return filepath.Join(c.memberDir(id), Pool+".rmr") }

// PIDFile is the file that holds the id of a member's process, while that runs.
func (c Config) PIDFile(id int) string { return filepath.Join(c.memberDir(id), "pid") }

func portFile(dir string) string { return filepath.Join(dir, "port") }

// lastPort is 0 on the first run.
func lastPort(dir string) int {
	text, _ := os.ReadFile(portFile(dir))
	port, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return port
}

func loopback(port int) []rtrs.Addr {
	return []rtrs.Addr{{Scheme: rtrs.SchemeTCP, Host: "127.0.0.1", Port: port}}
}

func (m *member) start() error {
	p, err := startProcess(slices.Concat(m.config.MemberCommand, []string{m.config.memberDir(m.id)}))
	if err != nil {
		return err
	}
	if err := os.WriteFile(m.config.PIDFile(m.id), fmt.Appendln(nil, p.pid), 0o600); err != nil {
		p.stop()
		return err
	}
	m.process = p
	return nil
}

func (m *member) stop() {
	m.process.stop()
	os.Remove(m.config.PIDFile(m.id))
}

// revive starts the member again whenever it has died, until ctx ends.
func (m *member) revive(ctx context.Context, r gateway.Remote) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.process.done:
		}
		os.Remove(m.config.PIDFile(m.id))
		m.log.Warn().Msgf("the member's process has ended; the demo starts it again in %s", Downtime)
		select {
		case <-ctx.Done():
			return
		case <-time.After(Downtime):
		}
		if err := m.start(); err != nil {
			m.log.Error().Err(err).Msg("cannot start the member")
			continue
		}
		m.announce(ctx, r)
	}
}

// announce tells the pool where the member is, if it could not have its last port.
func (m *member) announce(ctx context.Context, r gateway.Remote) {
	err := m.movePath(ctx, r)
	if err != nil && ctx.Err() == nil {
		m.log.Warn().Err(err).Msg("the member has a new port, and its peers may not find it")
	}
}

func (m *member) movePath(ctx context.Context, r gateway.Remote) error {
	dir := m.config.memberDir(m.id)
	oldPort, port := lastPort(dir), m.process.port
	if port == oldPort {
		return nil
	}
	_, err := gateway.AddPath.Call(ctx, r.Socket, gateway.MemberPaths{Member: m.id, Paths: loopback(port)}, nil)
	if err != nil {
		return err
	}
	if err := os.WriteFile(portFile(dir), fmt.Appendln(nil, port), 0o600); err != nil {
		return err
	}
	if oldPort == 0 {
		return nil
	}
	_, err = gateway.RemovePath.Call(ctx, r.Socket, gateway.MemberPaths{Member: m.id, Paths: loopback(oldPort)}, nil)
	return err
}
