//go:build guest

package gateway

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/nbd"
)

func TestGuestRemoveLeavesNoSnapshotDeviceBehind(t *testing.T) {
	newRunDir(t)
	p := newPool(t, "removed", newMember(t))
	g := start(t, Config{Dynamic: true})
	socket := add(t, g, p).Socket
	_, err := CreateSnapshot.Call(t.Context(), socket, "one", nil)
	check(t, err)
	attached, err := AttachSnapshot.Call(t.Context(), socket, "one", nil)
	check(t, err)
	user, err := os.OpenFile(attached.Device, os.O_RDONLY|unix.O_EXCL, 0)
	check(t, err)
	defer user.Close()

	// The device is now as it is at a gateway's start, before it is resumed.
	v := g.find(p.Name)
	v.snapshotDevices.list()[0].withdraw()
	eventually(t, "the device is not served", func() bool { return len(v.snapshotDevices.list()) == 0 })
	wantIs(t, g.Remove(t.Context(), p.Name, false), nbd.ErrBusy)
	_, err = AttachSnapshot.Call(t.Context(), socket, "one", nil)
	check(t, err)

	// These are the first step of a removal, and a command that comes before the second.
	check(t, user.Close())
	check(t, v.detach(t.Context(), false))
	_, err = v.snapshotDevices.attach(t.Context(), "one")
	wantIs(t, err, ErrStopping)
	check(t, g.Remove(t.Context(), p.Name, false))
	left, err := device.Snapshots(p.Name)
	if len(left) > 0 || err != nil {
		t.Errorf("devices are left: %v, %v", left, err)
	}
}
