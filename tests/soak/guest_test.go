//go:build guest

package soak

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func TestGuestEverythingOverRDMA(t *testing.T) {
	if _, err := os.Stat("/run/guest"); err != nil {
		t.Fatal("this test overwrites a disk; run it with scripts/soak")
	}
	shared, err := exec.LookPath("rmr-nbd")
	if err != nil {
		t.Fatal(err)
	}
	const bin, folder = "/run/rmr-bin", "/mnt"
	guest := rig.New(t, bin, "")
	// From the shared folder, each start of a program would read it anew.
	guest.Must(os.CopyFS(bin, os.DirFS(filepath.Dir(shared))))
	guest.Run("sh", "-ec", "modprobe loop; mkfs.ext4 -q /dev/vda; mount /dev/vda "+folder)
	paths := func(form string) func(int) []string {
		return func(node int) []string {
			return []string{fmt.Sprintf(form, 0, 7001+node), fmt.Sprintf(form, 1, 7001+node)}
		}
	}
	soak(t, setting{
		bin: bin, folder: folder, listen: paths("rdma://10.%d.0.1:%d"), dial: paths("rdma://10.%[1]d.0.2@10.%[1]d.0.1:%d"), cutPath: cutFabric,
		disks: [2]disk{ownDevice{}, clientDevice{}}, snapshotEvery: 30 * time.Second,
	})
}

func cutFabric(r *rig.Rig, path int) (heal func()) {
	r.Run("fabric", "cut", fmt.Sprint(path))
	return func() { r.Run("fabric", "heal", fmt.Sprint(path)) }
}

// ownDevice is /dev/rmr/POOL, of which one kernel can have only one.
type ownDevice struct{}

func (ownDevice) gatewayFlags() []string { return []string{"--device", "/dev/nbd0"} }

func (ownDevice) attach(*rig.Pool) string { return "/dev/rmr/" + poolName }

// fail may find that a fenced gateway has failed the device itself.
func (ownDevice) fail(p *rig.Pool) { p.Host.Try("rmr-nbd", "detach", poolName, "--force") }

func (ownDevice) detach(p *rig.Pool) { awaitFree(p.Host, "/dev/nbd0") }

// clientDevice is the other host's, which nbd-client attaches to the socket.
type clientDevice struct{}

const clientPath = "/dev/nbd8"

func (clientDevice) gatewayFlags() []string { return nil }

func (clientDevice) attach(p *rig.Pool) string {
	p.Host.Run("nbd-client", "-unix", p.Socket(), clientPath, "-N", poolName, "-timeout", "60")
	return clientPath
}

// fail may find that the kernel has given the device up already.
func (clientDevice) fail(p *rig.Pool) { p.Host.Try("nbd-client", "-d", clientPath) }

func (clientDevice) detach(p *rig.Pool) { awaitFree(p.Host, clientPath) }

func awaitFree(h *rig.Rig, device string) {
	h.Eventually(device+" is free", func() bool {
		_, err := os.Stat("/sys/block/" + strings.TrimPrefix(device, "/dev/") + "/pid")
		return err != nil
	})
}
