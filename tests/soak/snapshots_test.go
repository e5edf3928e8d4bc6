//go:build soak || guest

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/internal/bank"
	"github.com/rmr-nbd/rmr/internal/rig"
)

const keptSnapshots = 4

var scheduledName = regexp.MustCompile(`scheduled\.auto-[0-9A-Za-z-]+`)

// schedule takes snapshots as the timer does, but from the administrator's host, whatever is failing.
type schedule struct {
	site *site
	stop func()

	mu sync.Mutex // held for a whole command, so that none deletes a snapshot that is being audited
	// transfers has the range in which each snapshot's last transfer must lie.
	transfers     map[string][2]int64
	taken, failed int
}

func startSchedule(s *site) *schedule {
	sc := &schedule{site: s, transfers: map[string][2]int64{}}
	stopping := make(chan struct{})
	var running sync.WaitGroup
	sc.stop = sync.OnceFunc(func() {
		close(stopping)
		running.Wait()
	})
	s.t.Cleanup(sc.stop)
	sc.take()
	running.Go(func() {
		for {
			select {
			case <-stopping:
				return
			case <-time.After(s.snapshotEvery):
				sc.take()
			}
		}
	})
	return sc
}

func (sc *schedule) take() {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	least := sc.site.database.committed()
	result := sc.site.admin.Try("rmr-nbd", "snapshot", "create", poolName, "scheduled", "--keep", fmt.Sprint(keptSnapshots))
	if result.Status != 0 {
		sc.failed++
		sc.site.t.Logf("no snapshot: %s", result.Stderr)
		return
	}
	sc.taken++
	sc.transfers[scheduledName.FindString(result.Stdout)] = [2]int64{least, sc.site.database.committed() + 1}
}

// auditOldest backs up the snapshot that has been through the most, and audits the database in the backup.
func (sc *schedule) auditOldest() {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	h := sc.site.holder.Host
	name := sc.oldest()
	image := h.Path("backup")
	folder := sc.site.standby.mountPoint
	h.Run("rmr-nbd", "copy", poolName+"@"+name, image)
	h.Run("mount", image, folder)
	_, err := bank.Audit(filepath.Join(folder, databaseFile), sc.transfers[name][0], sc.transfers[name][1])
	h.Must(err)
	h.Run("umount", folder)
	h.Run("e2fsck", "-fn", image)
	h.Must(os.Remove(image))
}

// oldest passes over those whose command was cut short.
func (sc *schedule) oldest() string {
	type listed struct{ Name string }
	for _, s := range rig.JSON[[]listed](sc.site.admin, "rmr-nbd", "snapshot", "list", poolName, "--json") {
		if _, known := sc.transfers[s.Name]; known {
			return s.Name
		}
	}
	sc.site.t.Fatal("none of the snapshots that were taken is left")
	return ""
}
