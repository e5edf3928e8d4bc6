//go:build guest

package guest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	mountPoint = "/mnt/vol"
	poolDevice = "/dev/rmr/vol"
	poolSocket = "/run/rmr/vol.sock"
)

// Each way to reach a member, with its port left open.
const (
	overTCP      = "tcp://127.0.0.1:%d"
	overRDMA     = "rdma://10.0.0.2@10.0.0.1:%d"
	overTwoPaths = "rdma://10.0.0.2@10.0.0.1:%d,rdma://10.1.0.2@10.1.0.1:%[1]d"
)

var disks = [3]string{"/dev/vda", "/dev/vdb", "/dev/vdc"}

// cluster is the pool vol on three stords, each with one of the disks, and its gateway.
type cluster struct {
	dir     string
	members []string // as flags
	stords  [len(disks)]*process
	gateway *process
	flags   []string // of the gateway
}

func newCluster(t *testing.T, route, size string, gatewayFlags ...string) *cluster {
	c := &cluster{dir: t.TempDir(), flags: gatewayFlags}
	t.Cleanup(func() { c.tearDown(t) })
	sh(t, "modprobe -a nbd loop; mkdir -p %s; dmesg --clear", mountPoint)
	for i, disk := range disks {
		sh(t, "blkdiscard --force --zeroout --length 4M %s; rmr-stord store add --dir %s vol %[1]s", disk, c.folder(i))
		c.startStord(t, i)
		c.members = append(c.members, "--member", fmt.Sprintf(route, port(i)))
	}
	whenReachable(t, fmt.Sprintf("rmr-nbd create vol --size %s %s", size, strings.Join(c.members, " ")))
	c.startGateway(t)
	awaitHealthy(t)
	return c
}

// whenReachable repeats a command for as long as it finds a member missing: the stords may
// still be starting, and on a busy host a guest's first RDMA connections outlast its time-out.
func whenReachable(t *testing.T, command string) {
	t.Helper()
	eventually(t, "the members answer "+command, func() bool {
		out, status := try(t, "%s", command)
		if status != 0 && !strings.Contains(out, "cannot use rmr-stord for member") {
			t.Fatalf("%s\nexit status %d:\n%s", command, status, out)
		}
		return status == 0
	})
}

func port(i int) int { return 7001 + i }

func (c *cluster) folder(i int) string { return filepath.Join(c.dir, fmt.Sprint("stord", i+1)) }

func (c *cluster) startStord(t *testing.T, i int) {
	c.stords[i] = start(t, c.folder(i)+".log",
		"rmr-stord", "serve", "--dir", c.folder(i), "--insecure", "--log-format", "text", "--listen", fmt.Sprint(":", port(i)))
}

func (c *cluster) startGateway(t *testing.T) {
	command := append([]string{"rmr-nbd", "serve", "vol", "--log-format", "text"}, c.members...)
	c.gateway = start(t, filepath.Join(c.dir, "gateway.log"), append(command, c.flags...)...)
}

// tearDown leaves the guest fit for the next test, whatever became of this one.
func (c *cluster) tearDown(t *testing.T) {
	processes := append([]*process{c.gateway}, c.stords[:]...)
	for _, p := range processes {
		if p != nil && t.Failed() {
			t.Logf("%s:\n%s", filepath.Base(p.log), p.tail(t))
		}
	}
	if t.Failed() {
		t.Log(sh(t, "dmesg | tail -n 30"))
	}
	try(t, `set +e; fabric heal 0; fabric heal 1
		[ ! -e %s ] || rmr-nbd detach vol --force
		[ ! -e /sys/block/nbd0/pid ] || nbd-client -d /dev/nbd0
		umount --lazy %s`, poolDevice, mountPoint)
	for _, p := range processes {
		if p != nil {
			p.kill(t)
		}
	}
}

// mountExt4 makes a file system on the device that the gateway has attached.
func mountExt4(t *testing.T) { sh(t, "mkfs.ext4 -q %s; mount %[1]s %s", poolDevice, mountPoint) }

// finish stops everything in order, and requires a sound file system and identical copies.
func (c *cluster) finish(t *testing.T) {
	t.Helper()
	sh(t, "umount %s; e2fsck -fn %s", mountPoint, poolDevice)
	noKernelErrors(t)
	awaitHealthy(t)
	sh(t, "rmr-nbd detach vol")
	c.gateway.wait(t)
	c.stopStords(t)
	equal(t, "first difference between the copies", firstDifference(t), -1)
}

func (c *cluster) stopStords(t *testing.T) {
	for _, stord := range c.stords {
		stord.stop(t)
	}
}

type status struct {
	State   string `json:"state"`
	View    string `json:"view"`
	Members []struct {
		State       string `json:"state"`
		Transport   string `json:"transport"`
		SyncedBytes int64  `json:"synced_bytes"`
		Paths       []struct {
			Address   string `json:"address"`
			Up        bool   `json:"up"`
			Replies   int64  `json:"replies"`
			Failovers int64  `json:"failovers"`
		} `json:"paths"`
	} `json:"members"`
}

func poolStatus(t *testing.T) (s status) {
	t.Helper()
	var out string
	eventually(t, "status answers", func() bool {
		// On a busy host the gateway may be slower than the command's time-out.
		out, _ = try(t, "rmr-nbd status vol --json")
		if !strings.HasPrefix(out, "{") {
			t.Log(out)
		}
		return strings.HasPrefix(out, "{")
	})
	if err := json.NewDecoder(strings.NewReader(out)).Decode(&s); err != nil || len(s.Members) != len(disks) {
		t.Fatalf("status: %v\n%s", err, out)
	}
	return s
}

func awaitHealthy(t *testing.T) {
	t.Helper()
	sh(t, "rmr-nbd wait vol --timeout %s", patience*9/10)
}

// dataRange says where on a member's disk the pool's data lies.
func dataRange(t *testing.T, disk string) (offset, size int64) {
	var store struct {
		Offset int64 `json:"data_offset"`
		Size   int64 `json:"size"`
	}
	must(t, json.Unmarshal([]byte(sh(t, "rmr-stord inspect --json %s", disk)), &store))
	if store.Size == 0 {
		t.Fatalf("%s holds no data", disk)
	}
	return store.Offset, store.Size
}

// firstDifference returns the offset of the first MiB in which the copies differ, or -1.
func firstDifference(t *testing.T) int64 {
	offset, size := dataRange(t, disks[0])
	var files [len(disks)]*os.File
	for i, disk := range disks {
		var err error
		files[i], err = os.Open(disk)
		must(t, err)
		defer files[i].Close()
	}
	first, other := make([]byte, 1<<20), make([]byte, 1<<20)
	for at := int64(0); at < size; at += int64(len(first)) {
		_, err := files[0].ReadAt(first, offset+at)
		must(t, err)
		for _, file := range files[1:] {
			_, err := file.ReadAt(other, offset+at)
			must(t, err)
			if !bytes.Equal(first, other) {
				return at
			}
		}
	}
	return -1
}

// traffic is what has crossed Soft-RoCE's first path to the members, and TCP in any direction.
type traffic struct{ rdmaPackets, tcpBytes int64 }

func (before traffic) since(t *testing.T) traffic {
	return traffic{
		number(t, sh(t, "rdma -j statistic show link rxe_s0/1 | grep -oP '\"rcvd_pkts\":\\K[0-9]+'")) - before.rdmaPackets,
		number(t, read(t, "/sys/class/net/lo/statistics/rx_bytes")) - before.tcpBytes,
	}
}
