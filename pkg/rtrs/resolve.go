package rtrs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
)

const lookupTimeout = 15 * time.Second

// lookupName is a variable so that tests can move a name.
var lookupName = net.DefaultResolver.LookupNetIP

// lookup returns the addresses of a name, or the IP address that host is.
func lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if ip, ok := parseIP(host); ok {
		return []netip.Addr{ip}, nil
	}
	ips, err := lookupName(ctx, "ip", host)
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		err = errors.New("no such host")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot resolve %s: %w; check the name, or give an IP address", host, err)
	}
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	return ips, nil
}
