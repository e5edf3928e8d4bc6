//go:build integration

package e2e

import (
	"io"
	"net/http"
	"regexp"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// serveWithSpace returns a full pool of 8 MiB with two snapshots, of which the older one has 2 MiB of copies.
func serveWithSpace(h *rig.Rig, members []*rig.Stord, space, policy string) *album {
	h.T.Helper()
	p := h.Create("vol", 8*mib, members).Serve("--metrics", "127.0.0.1:0")
	h.Run("rmr-nbd", "set", "vol", "--snapshot-space", space, "--snapshot-full", policy)
	a := newAlbum(p, 8*mib)
	a.take("older")
	a.write(0, 2*mib)
	a.take("newer")
	return a
}

// wantMetric demands a value that matches pattern.
func wantMetric(p *rig.Pool, name, pattern string) {
	h := p.Host
	h.T.Helper()
	response, err := http.Get("http://" + p.Gateway.Await(`"address":"([^"]+)".*/metrics`)[1] + "/metrics")
	h.Must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	h.Must(err)
	line := regexp.MustCompile(`(?m)^` + name + `\{.*`).Find(page)
	if !regexp.MustCompile(`\} ` + pattern + `$`).Match(line) {
		h.T.Fatalf("got %q, want %s at %s", line, name, pattern)
	}
}

func wantDrop(a *album, name, cause string) {
	p := a.pool
	p.Host.T.Helper()
	p.Host.Expect(0, "warning +snapshot "+name+" was dropped, because "+cause, "rmr-nbd", "status", "vol")
	p.Gateway.Await(`"level":"error".*"snapshot":"` + name + `".*dropped the oldest snapshot`)
	a.forget(name)
}

func TestSnapshotSpaceRunsOutAndTheOldestIsDropped(t *testing.T) {
	h := parallel(t)
	a := serveWithSpace(h, h.Stords(2), "4M", "drop-oldest")
	a.write(2*mib, 1536*kib)
	h.Expect(0, "warning +the snapshot space is 87% full, and when it runs out the oldest snapshot is dropped", "rmr-nbd", "status", "vol")
	h.Expect(0, "warning +pool vol: snapshots: their space is 87% full", "rmr-nbd", "doctor", "vol")
	wantMetric(a.pool, "rmr_pool_snapshot_fullness_ratio", `0\.875`)
	wantMetric(a.pool, "rmr_pool_snapshot_last_drop_timestamp_seconds", "0")
	a.checkAll()

	a.write(4*mib, mib)
	wantDrop(a, "older", "the snapshot space was full")
	h.Expect(0, "warning +pool vol: snapshots: the pool dropped a snapshot", "rmr-nbd", "doctor", "vol")
	a.checkAll()

	// One write needs more than all the space.
	a.write(0, 8*mib)
	wantDrop(a, "newer", "the snapshot space was full")
	a.pool.Gateway.Kill()
	a.pool.Serve("--metrics", "127.0.0.1:0")
	a.checkAll()
	wantMetric(a.pool, "rmr_pool_snapshots_dropped_total", "2")
	wantMetric(a.pool, "rmr_pool_snapshot_last_drop_timestamp_seconds", `[1-9].*e\+09`)
}

func TestSnapshotSpaceRunsOutAndWritesFail(t *testing.T) {
	h := parallel(t)
	a := serveWithSpace(h, h.Stords(2), "4M", "fail-writes")
	a.write(2*mib, 2*mib)
	h.Expect(0, "warning +the snapshot space is 100% full, and when it runs out writes fail", "rmr-nbd", "status", "vol")
	wantMetric(a.pool, "rmr_pool_snapshot_fail_writes", "1")
	for _, request := range []string{"write 6M 1M", "write -z 6M 1M"} {
		h.Expect(1, "No space left", "qemu-io", "-f", "raw", a.pool.URI(), "-c", request)
	}
	a.write(2*mib, 2*mib) // These have their copies.
	h.Expect(1, "needs up to .* of snapshot space", a.command("rollback", "older", "--yes")...)
	a.checkAll()

	// There are two ways out.
	h.Run("rmr-nbd", "set", "vol", "--snapshot-space", "5M")
	a.write(4*mib, mib)
	wantNoSpace(t, "a write beyond the new space", a.pool.Connect().Write(random(4*kib), 6*mib))
	a.delete("older")
	a.write(6*mib, 2*mib)
	a.checkAll()
}

// fillDisks returns a pool whose snapshots have space left, and whose members' disks have none.
func fillDisks(h *rig.Rig, policy string) *album {
	h.T.Helper()
	volumes, members := stordsOn(h, func() *rig.Volume { return h.Small("ext4") })
	a := serveWithSpace(h, members, "16M", policy)
	// Otherwise the member whose last block goes first would leave the pool, as it does without snapshots.
	h.Run("rmr-nbd", "set", "vol", "--min-copies", "3")
	for _, v := range volumes {
		v.Fill()
	}
	return a
}

func TestSnapshotsGiveWayOnFullDisks(t *testing.T) {
	a := fillDisks(parallel(t), "drop-oldest")
	a.write(4*mib, mib)
	wantDrop(a, "older", "the members' disks were full")
	a.checkAll()

	a.write(0, 8*mib)
	wantDrop(a, "newer", "the members' disks were full")
	a.checkAll()
}

func TestSnapshotsFailWritesOnFullDisks(t *testing.T) {
	a := fillDisks(parallel(t), "fail-writes")
	wantNoSpace(t, "a write that needs a copy", a.pool.Connect().Write(random(mib), 4*mib))
	a.checkAll()

	a.pool.Gateway.Kill()
	a.pool.Serve()
	a.checkAll()
	a.delete("older")
	a.write(4*mib, mib)
	a.checkAll()
}
