//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func TestSocketGroup(t *testing.T) {
	h := parallel(t)
	as := func(group string, argv ...string) []string {
		return append([]string{"setpriv", "--reuid=65534", "--regid=" + group, "--clear-groups"}, argv...)
	}
	members := h.Stords(1)
	p := h.Create("vol", 8*mib, members)
	private := h.Create("private", 8*mib, members).Serve()
	serve := slices.Concat([]string{"rmr-nbd", "serve", "vol"}, rig.MemberFlags(members...))
	h.Expect(2, `no group "no-such-group"`, append(serve, "--socket-group", "no-such-group")...)

	h.Must(os.WriteFile(h.Path("nbd.toml"), []byte("[pool.vol]\nsocket-group = '4242'\n"), 0o600))
	p.Serve().Gateway.Await("serving NBD")
	h.Run(as("4242", "qemu-io", "-f", "raw", p.URI(), "-c", "write -P 7 0 4k", "-c", "read -P 7 0 4k")...)
	h.Expect(1, "Permission denied", as("4243", "nbdinfo", p.URI())...)
	h.Expect(1, "Permission denied", as("4242", "nbdinfo", private.URI())...)
	h.Expect(2, "Permission denied", as("4242", "ls", h.Dir)...)
	controls, err := filepath.Glob(h.Path("*.ctl"))
	h.Must(err)
	if len(controls) < 2 {
		t.Fatalf("control sockets: %q", controls)
	}
	for _, socket := range controls {
		h.Expect(1, "", as("4242", "test", "-w", socket)...)
	}

	// A folder other than the run folder keeps its mode.
	p.Gateway.Stop()
	h.Must(os.Mkdir(h.Path("closed"), 0o700))
	p.Launch("--listen", "unix://"+h.Path("closed/vol.sock")).Gateway.Await("closed.*keeps the group from the socket")
}
