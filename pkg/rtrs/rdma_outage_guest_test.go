//go:build guest

package rtrs

import (
	"os"
	"testing"
	"time"
)

// unhurried makes sure that an event ends a path, and not missed heartbeats.
var unhurried = Config{PathTimeout: time.Hour}

func TestGuestRDMAPortDownFailsItsPathAtOnce(t *testing.T) {
	// A dummy interface can lose its carrier, as a NIC does with its cable.
	guestRun(t, "ip", "link", "add", "cable", "up", "mtu", "4200", "type", "dummy")
	t.Cleanup(func() { guestRun(t, "ip", "link", "delete", "cable") })
	guestRun(t, "ip", "addr", "add", "10.2.0.1/24", "dev", "cable")
	guestRun(t, "rdma", "link", "add", "rxe_cable", "type", "rxe", "netdev", "cable")
	t.Cleanup(func() { guestRun(t, "rdma", "link", "delete", "rxe_cable") })
	r := newFabricRig(t, unhurried, rdmaPath0+",rdma://10.2.0.1@10.2.0.1:%[1]d", SessionConfig{Policy: RoundRobin})
	stop := r.load(t)
	r.carries(t, 1)

	guestRun(t, "ip", "link", "set", "cable", "carrier", "off")
	eventually(t, "the path has been lost", func() bool { s := r.Stats()[1]; return !s.Up || s.Reconnects > 0 })
	r.carries(t, 0)
	guestRun(t, "ip", "link", "set", "cable", "carrier", "on")
	r.carries(t, 1)
	stop()
	if s := r.Stats()[0]; s.Reconnects > 0 {
		t.Errorf("the path on another device was lost too: %+v", s)
	}
}

func TestGuestRDMARemovedDeviceComesBack(t *testing.T) {
	if os.Getenv("RMR_SOAK") != "1" {
		t.Skip("set RMR_SOAK=1; pkg/ibverbs has a quick form without load")
	}
	r := newFabricRig(t, patient, rdmaPath0+","+rdmaPath1, SessionConfig{Policy: RoundRobin})
	stop := r.load(t)
	for _, netdev := range []string{"c1", "s1"} {
		r.carries(t, 1)
		// This returns only when the process has closed the device.
		guestRun(t, "rdma", "link", "delete", "rxe_"+netdev)
		r.carries(t, 0)
		guestRun(t, "rdma", "link", "add", "rxe_"+netdev, "type", "rxe", "netdev", netdev)
		eventually(t, "the path is back", func() bool { return r.Stats()[1].Up })
	}
	r.carries(t, 1)
	stop()
}
