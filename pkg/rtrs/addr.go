package rtrs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// DefaultPort is the port of an address that names none.
const DefaultPort = 1234

const maxPaths = 16

// Scheme names a transport.
type Scheme string

// The transports.
const (
	SchemeAuto Scheme = "" // RDMA where both ends have it, else TCP
	SchemeTCP  Scheme = "tcp"
	SchemeRDMA Scheme = "rdma"
	SchemeMem  Scheme = "mem"
)

// Addr is one path to a server, or one place where a server listens.
type Addr struct {
	Scheme Scheme
	Source string // the local IP address to send from; empty leaves it to the route
	Host   string // a name or an IP address; empty listens on every address
	Port   int
}

// String returns the canonical form, which [ParsePaths] accepts.
func (a Addr) String() string {
	s := a.hostPort()
	if a.Source != "" {
		s = a.Source + "@" + s
	}
	if a.Scheme != SchemeAuto {
		s = string(a.Scheme) + "://" + s
	}
	return s
}

func (a Addr) hostPort() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }

// FormatPaths is the inverse of [ParsePaths].
func FormatPaths(paths []Addr) string {
	parts := make([]string, len(paths))
	for i, a := range paths {
		parts[i] = a.String()
	}
	return strings.Join(parts, ",")
}

// ParsePaths parses the comma-joined paths to one server. Each has the form
// [SCHEME://][SOURCE@]HOST[:PORT]. An IPv6 host needs brackets before a port.
func ParsePaths(s string) ([]Addr, error) {
	var paths []Addr
	for part := range strings.SplitSeq(s, ",") {
		a, err := parseAddr(strings.TrimSpace(part))
		switch {
		case err != nil:
			return nil, fmt.Errorf("address %.300q: %w", part, err)
		case slices.Contains(paths, a):
			return nil, fmt.Errorf("address %s is given twice", a)
		case len(paths) == maxPaths:
			return nil, fmt.Errorf("address %s: a server can have at most %d paths", a, maxPaths)
		}
		paths = append(paths, a)
	}
	return paths, nil
}

func parseAddr(s string) (Addr, error) {
	var a Addr
	if scheme, rest, ok := strings.Cut(s, "://"); ok {
		a.Scheme = Scheme(strings.ToLower(scheme))
		if a.Scheme == SchemeAuto || !a.Scheme.known() {
			return Addr{}, errors.New("unknown transport; use tcp://, rdma:// or a bare host")
		}
		s = rest
	}
	if source, rest, ok := strings.Cut(s, "@"); ok {
		ip, ok := parseIP(source)
		if !ok {
			return Addr{}, errors.New("the source, before the @, must be an IP address of this host")
		}
		a.Source = ip.String()
		s = rest
	}
	if s == "" {
		return Addr{}, errors.New("no host; use [tcp://|rdma://][SOURCE@]HOST[:PORT]")
	}
	host, port, err := splitPort(s)
	if err != nil {
		return Addr{}, err
	}
	a.Port = port
	a.Host, err = canonicalHost(host)
	if err != nil {
		return Addr{}, err
	}
	return a, nil
}

// splitPort takes HOST or HOST:PORT.
func splitPort(s string) (host string, port int, err error) {
	_, isIP := parseIP(s)
	if isIP || !strings.Contains(s, ":") {
		return s, DefaultPort, nil
	}
	host, digits, err := net.SplitHostPort(s)
	if err != nil {
		return "", 0, errors.New("use HOST:PORT, with brackets around an IPv6 address")
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0, errors.New("the port must be a number up to 65535")
	}
	return host, int(n), nil
}

func canonicalHost(host string) (string, error) {
	if ip, ok := parseIP(host); ok {
		return ip.String(), nil
	}
	if !isName(host) {
		return "", errors.New("the host must be a name or an IP address")
	}
	return host, nil
}

func (s Scheme) known() bool {
	return s == SchemeAuto || s == SchemeTCP || s == SchemeRDMA || s == SchemeMem
}

// parseIP accepts brackets, and only zones that are safe to print.
func parseIP(s string) (netip.Addr, bool) {
	if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		s = s[1 : len(s)-1]
	}
	ip, err := netip.ParseAddr(s)
	return ip.Unmap(), err == nil && isName(ip.Zone())
}

func isName(s string) bool {
	return len(s) <= 253 && !strings.ContainsFunc(s, func(r rune) bool {
		letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		return !letter && !strings.ContainsRune("0123456789-._", r)
	})
}

// dialable refuses what only makes sense to listen on.
func (a Addr) dialable() error {
	if !a.Scheme.known() || a.Host == "" || a.Port < 1 || a.Port > 65535 {
		return fmt.Errorf("path %q needs a known transport, a host and a port other than 0", a)
	}
	return nil
}

// listenable refuses what only makes sense to dial.
func (a Addr) listenable() error {
	if !a.Scheme.known() || a.Source != "" || a.Port < 0 || a.Port > 65535 {
		return errors.New("use [tcp://|rdma://]HOST[:PORT], without a source")
	}
	return nil
}

// sourceIP returns the zero value if the source is left to the route.
func (a Addr) sourceIP() (netip.Addr, error) {
	if a.Source == "" {
		return netip.Addr{}, nil
	}
	ip, ok := parseIP(a.Source)
	if !ok {
		return netip.Addr{}, fmt.Errorf("the source %q is not an IP address", a.Source)
	}
	return ip, nil
}
