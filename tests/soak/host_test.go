//go:build soak

package soak

import (
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func TestEverythingOverTCP(t *testing.T) {
	loopback, err := net.InterfaceByName("lo")
	if err != nil || loopback.Flags&net.FlagUp != 0 {
		t.Fatal("this test filters packets, and so needs new namespaces; run it with scripts/soak")
	}
	bin := t.TempDir()
	host := rig.New(t, bin, "")
	host.Run("ip", "link", "set", "lo", "up")
	host.Must(rig.Build(bin))
	addresses := func(node int) []string {
		return []string{fmt.Sprintf("tcp://127.1.0.%d:7001", node+1), fmt.Sprintf("tcp://127.2.0.%d:7001", node+1)}
	}
	soak(t, setting{
		bin: bin, listen: addresses, dial: addresses, cutPath: cutLoopback,
		disks: [2]disk{fuseFile{}, fuseFile{}}, snapshotEvery: 7 * time.Second,
	})
}

func cutLoopback(r *rig.Rig, path int) (heal func()) {
	r.Run("nft", fmt.Sprintf("table inet cut { chain in { type filter hook input priority 0; ip daddr 127.%d.0.0/24 drop; }; }", path+1))
	return func() { r.Run("nft", "delete", "table", "inet", "cut") }
}

// fuseFile needs no nbd driver: nbdfuse shows the pool as a file, and mount puts a loop device on that.
type fuseFile struct{}

func (fuseFile) gatewayFlags() []string { return nil }

func (fuseFile) attach(p *rig.Pool) string {
	h := p.Host
	h.Must(os.Mkdir(h.Path("fuse"), 0o700))
	h.T.Cleanup(func() { h.Try("umount", "--lazy", h.Path("fuse")) })
	h.Start("nbdfuse", h.Path("fuse"), p.URI())
	file := h.Path("fuse/nbd")
	h.Eventually("nbdfuse shows the pool", func() bool {
		_, err := os.Stat(file)
		return err == nil
	})
	return file
}

func (fuseFile) fail(*rig.Pool) {} // nbdfuse does not reconnect.

func (fuseFile) detach(p *rig.Pool) {
	h := p.Host
	h.Eventually("the loop device has let go", func() bool { return h.Try("umount", h.Path("fuse")).Status == 0 })
	h.Must(os.Remove(h.Path("fuse")))
}
