package nbdclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const defaultPort = "10809"

var errForm = errors.New("use nbd://HOST[:PORT]/EXPORT, nbds://HOST[:PORT]/EXPORT or nbd+unix:///EXPORT?socket=PATH")

// looksLikeURI also matches other schemes and QEMU's old "nbd:" form, so that a mistake there names no file.
var looksLikeURI = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+]*://|nbds?(\+unix)?:)`)

// IsURI tells what is meant as a URI from a path.
func IsURI(text string) bool { return looksLikeURI.MatchString(text) }

// URI names an export, as libnbd and QEMU do.
type URI struct {
	network, address string
	export           string

	secure       bool
	certificates string // a folder, or empty for the host's own authorities
	serverName   string
}

// ParseURI takes the schemes nbd, nbds, nbd+unix and nbds+unix.
func ParseURI(text string) (URI, error) {
	u, err := parseURI(text)
	if err != nil {
		return URI{}, fmt.Errorf("NBD URI %.200q: %w", text, err)
	}
	return u, nil
}

func parseURI(text string) (URI, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Opaque != "" || parsed.User != nil || parsed.Fragment != "" {
		return URI{}, errForm
	}
	protocol, isUnix := strings.CutSuffix(parsed.Scheme, "+unix")
	if protocol != "nbd" && protocol != "nbds" {
		return URI{}, errForm
	}
	u := URI{
		network: "unix", export: strings.TrimPrefix(parsed.Path, "/"),
		secure: protocol == "nbds", serverName: cmp.Or(parsed.Hostname(), "localhost"),
	}
	if err := u.parseQuery(parsed.RawQuery); err != nil {
		return URI{}, err
	}
	hasSocket, hasHost := u.address != "", parsed.Hostname() != ""
	switch {
	case hasSocket != isUnix || hasHost == isUnix:
		return URI{}, errForm
	case u.certificates != "" && !u.secure:
		return URI{}, errors.New("it names certificates, but its scheme has no TLS; use nbds")
	case !isUnix:
		u.network = "tcp"
		u.address = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPort))
	}
	return u, nil
}

// parseQuery leaves a plus sign as it is, as libnbd does and url.ParseQuery does not.
func (u *URI) parseQuery(query string) error {
	if query == "" {
		return nil
	}
	for pair := range strings.SplitSeq(query, "&") {
		key, escaped, _ := strings.Cut(pair, "=")
		value, err := url.PathUnescape(escaped)
		if err != nil {
			return err
		}
		switch key {
		case "socket":
			u.address = value
		case "tls-certificates":
			u.certificates = value
		case "tls-hostname":
			u.serverName = value
		default:
			return fmt.Errorf("unknown parameter %.40q; use socket, tls-certificates or tls-hostname", key)
		}
	}
	return nil
}

// Dial connects to the export, and asks for its holes. The connection ends with ctx.
func (u URI) Dial(ctx context.Context) (*Conn, error) {
	o := Options{Export: u.export, Context: Allocation}
	var err error
	if u.secure {
		o.TLS, err = u.loadTLS()
		if err != nil {
			return nil, err
		}
	}
	dialer := net.Dialer{Timeout: handshakeTimeout}
	sock, err := dialer.DialContext(ctx, u.network, u.address)
	if err != nil {
		return nil, fmt.Errorf("%w; is an NBD server listening there?", err)
	}
	return Connect(ctx, sock, o)
}

func (u URI) loadTLS() (*tls.Config, error) {
	config := &tls.Config{ServerName: u.serverName, MinVersion: tls.VersionTLS12}
	if u.certificates == "" {
		return config, nil
	}
	caFile := filepath.Join(u.certificates, "ca-cert.pem")
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("load the authority that signs the server: %w", err)
	}
	config.RootCAs = x509.NewCertPool()
	found := config.RootCAs.AppendCertsFromPEM(pem)
	if !found {
		return nil, fmt.Errorf("%s holds no PEM certificate; give that of the authority that signs the server", caFile)
	}
	certFile := filepath.Join(u.certificates, "client-cert.pem")
	if _, err := os.Stat(certFile); errors.Is(err, fs.ErrNotExist) {
		return config, nil // The server may ask for none.
	}
	cert, err := tls.LoadX509KeyPair(certFile, filepath.Join(u.certificates, "client-key.pem"))
	if err != nil {
		return nil, fmt.Errorf("load the client's certificate and key: %w", err)
	}
	config.Certificates = []tls.Certificate{cert}
	return config, nil
}
