// Package listen parses NBD addresses and opens their sockets. It knows nothing
// of pools, or of the protocol.
package listen

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

const (
	defaultPort = "10809"
	maxPath     = 107 // what a Unix socket's address can hold
)

// hostName also matches the empty name, which stands for every address.
var hostName = regexp.MustCompile(`^[A-Za-z0-9._-]*$`)

// Addr is where NBD clients connect.
type Addr struct {
	Network string // "unix" or "tcp"
	Address string // an absolute path, or HOST:PORT
}

// Parse takes unix://PATH or tcp://HOST[:PORT].
func Parse(s string) (a Addr, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(s), "://")
	a.Network = strings.ToLower(scheme)
	knownScheme := a.Network == "unix" || a.Network == "tcp"
	switch {
	case !knownScheme || rest == "":
		err = errors.New("use unix://PATH or tcp://HOST[:PORT]")
	case strings.ContainsFunc(rest, unicode.IsControl):
		err = errors.New("it has a control character")
	case a.Network == "unix":
		a.Address, err = socketPath(rest)
	default:
		a.Address, err = hostPort(rest)
	}
	if err != nil {
		return Addr{}, fmt.Errorf("NBD address %.200q: %w", s, err)
	}
	return a, nil
}

func socketPath(s string) (string, error) {
	path, err := filepath.Abs(s)
	if err != nil {
		return "", err
	}
	if len(path) > maxPath || strings.TrimSpace(path) != path {
		return "", fmt.Errorf("a socket's full path can have at most %d bytes, and no space at its end; choose another", maxPath)
	}
	return path, nil
}

func hostPort(s string) (string, error) {
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host = strings.TrimSuffix(strings.TrimPrefix(s, "["), "]")
		port = defaultPort
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return "", errors.New("the port must be a number up to 65535")
	}
	if !isHost(host) {
		return "", errors.New("the host must be a name or an IP address, with brackets around IPv6")
	}
	return net.JoinHostPort(host, strconv.FormatUint(n, 10)), nil
}

func isHost(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return !strings.ContainsAny(host, "[]") // An IPv6 zone could have them.
	}
	return hostName.MatchString(host)
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *Addr) UnmarshalText(text []byte) (err error) {
	*a, err = Parse(string(text))
	return err
}

// MarshalText implements [encoding.TextMarshaler].
func (a Addr) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

func (a Addr) String() string { return a.Network + "://" + a.Address }

// URI names an export at a, as libnbd and QEMU take it.
func (a Addr) URI(export string) string {
	if a.Network == "tcp" {
		return "nbd://" + a.Address + "/" + export
	}
	socket := strings.NewReplacer("%2F", "/", "+", "%20").Replace(url.QueryEscape(a.Address))
	return "nbd+unix:///" + export + "?socket=" + socket
}

// Resolve replaces a host's name with its IP address, so that what is judged by
// [Addr.Local] is what is listened on.
func (a Addr) Resolve() (Addr, error) {
	if a.Network != "tcp" {
		return a, nil
	}
	tcp, err := net.ResolveTCPAddr("tcp", a.Address)
	if err != nil {
		return a, fmt.Errorf("NBD address %s: %w; give an address of this host", a, err)
	}
	return Addr{"tcp", tcp.String()}, nil
}

// Local reports whether only this host can reach a resolved address.
func (a Addr) Local() bool {
	if a.Network == "unix" {
		return true
	}
	ip, err := netip.ParseAddrPort(a.Address)
	return err == nil && ip.Addr().IsLoopback()
}
