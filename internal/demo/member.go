package demo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// member is a storage daemon that remembers its port, because the pool stores it.
type member struct {
	*stord.Daemon
	portFile string
	lastPort int // 0 on the first run
}

func loopback(port int) []rtrs.Addr {
	return []rtrs.Addr{{Scheme: rtrs.SchemeTCP, Host: "127.0.0.1", Port: port}}
}

func startMember(dir string, log zerolog.Logger) (m *member, err error) {
	m = &member{portFile: filepath.Join(dir, "port")}
	text, _ := os.ReadFile(m.portFile)
	m.lastPort, _ = strconv.Atoi(strings.TrimSpace(string(text)))
	m.Daemon, err = stord.Start(stord.Config{Dir: dir, Log: log, Listen: loopback(m.lastPort)})
	if err != nil && m.lastPort != 0 {
		m.Daemon, err = stord.Start(stord.Config{Dir: dir, Log: log, Listen: loopback(0)})
	}
	return m, err
}

// announce tells the pool where the member is, if it could not have its last port.
func (m *member) announce(ctx context.Context, r gateway.Remote, id int) error {
	port := m.Addrs()[0].Port
	if port == m.lastPort {
		return nil
	}
	_, err := gateway.AddPath.Call(ctx, r.Socket, gateway.MemberPaths{Member: id, Paths: loopback(port)}, nil)
	if err != nil {
		return err
	}
	if err := os.WriteFile(m.portFile, fmt.Appendln(nil, port), 0o600); err != nil {
		return err
	}
	if m.lastPort == 0 {
		return nil
	}
	_, err = gateway.RemovePath.Call(ctx, r.Socket, gateway.MemberPaths{Member: id, Paths: loopback(m.lastPort)}, nil)
	return err
}
