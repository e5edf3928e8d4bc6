//go:build soak || guest

package soak

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	poolName = "vol"
	poolSize = 128 << 20
)

// setting is what differs between the host and the guest.
type setting struct {
	bin, folder string
	// listen returns a node's two addresses, and dial the member's paths that lead to them.
	listen, dial func(node int) []string
	cutPath      func(r *rig.Rig, path int) (heal func())
	// disks has the way in which each of the two compute hosts attaches the pool.
	disks         [2]disk
	snapshotEvery time.Duration
	gatewayFlags  []string
}

// site is three nodes, two compute hosts and an administrator's host.
type site struct {
	setting
	t         *testing.T
	random    *rand.Rand
	admin     *rig.Rig
	nodes     []*rig.Stord
	holder    *computeHost
	standby   *computeHost
	database  *database
	snapshots *schedule

	spoilt, mended int // sectors, and blocks
}

// soak plays rounds of all faults for RMR_SOAK_TIME. RMR_SOAK_SEED repeats the order of a run.
func soak(t *testing.T, in setting) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("RMR_SOAK_TIME"), "30m"))
	if err != nil {
		t.Fatal(err)
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("RMR_SOAK_SEED"), fmt.Sprint(rand.Uint32())), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("seed %d", seed)
	s := newSite(t, in, seed)
	began := time.Now()
	rounds := 0
	for rounds == 0 || time.Since(began) < length {
		for _, i := range s.random.Perm(len(faults)) {
			t.Logf("%v: %s", time.Since(began).Round(time.Second), faults[i].name)
			s.survive(faults[i])
		}
		s.snapshots.auditOldest()
		rounds++
	}
	s.finish()
	t.Logf("%v: %d rounds of %d faults; %d transactions; %d snapshots taken, %d refused or cut short, and %d audited; %d sectors spoilt, and %d blocks mended",
		time.Since(began).Round(time.Second), rounds, len(faults), s.database.committed(), s.snapshots.taken, s.snapshots.failed, rounds, s.spoilt, s.mended)
}

func newSite(t *testing.T, in setting, seed uint64) *site {
	s := &site{setting: in, t: t, random: rand.New(rand.NewPCG(seed, 0)), admin: rig.New(t, in.bin, in.folder)}
	key := s.admin.Path("key")
	s.admin.Run("rmr-nbd", "keygen", key)
	config := fmt.Sprintf("key-file = [%q]\nmember = [", key)
	for i := range 3 {
		node := s.admin.Host().NewStord("--key-file", key)
		node.Listen = in.listen(i)
		s.nodes = append(s.nodes, node.Start())
		paths := in.dial(i)
		config += fmt.Sprintf(`"%s,%s", `, paths[0], paths[1])
	}
	config += "]\n"
	hosts := []*rig.Rig{s.admin, s.admin.Host(), s.admin.Host()}
	for _, h := range hosts {
		h.Must(os.WriteFile(h.Path("nbd.toml"), []byte(config), 0o600))
	}
	s.admin.Eventually("the pool is created", func() bool {
		return s.admin.Try("rmr-nbd", "create", poolName, "--size", fmt.Sprint(poolSize)).Status == 0
	})
	s.admin.Run("rmr-nbd", "set", poolName, "--snapshot-space", fmt.Sprint(2*poolSize))

	s.holder = s.newComputeHost(hosts[1], in.disks[0])
	s.standby = s.newComputeHost(hosts[2], in.disks[1])
	s.holder.start()
	s.database = createDatabase(s.holder)
	s.standby.standBy()
	s.snapshots = startSchedule(s)
	return s
}

// survive inflicts a fault on a pool whose sectors have just rotted, and demands that all heals.
func (s *site) survive(f fault) {
	s.rot(s.anyNode())
	f.inflict(s)
	s.database.advance()
	s.awaitHealth()
	s.admin.Run("rmr-nbd", "scrub", poolName, "--repair", "--yes")
}

func (s *site) awaitHealth() {
	s.holder.Await("it is healthy on all paths", func(status rig.PoolStatus) bool {
		for _, m := range status.Members {
			if len(m.Paths) != 2 || !m.Paths[0].Up || !m.Paths[1].Up {
				return false
			}
		}
		return status.State == "healthy" && status.Checksums
	})
}

func (s *site) finish() {
	s.snapshots.stop()
	s.database.finish()
	s.admin.Expect(0, "no difference", "rmr-nbd", "scrub", poolName)
	for _, node := range s.nodes {
		s.countMended(node)
	}
	if s.mended == 0 {
		s.t.Error("no member has noticed a rotten sector")
	}
}
