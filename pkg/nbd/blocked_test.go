package nbd

import (
	"fmt"
	"testing"
)

func TestBlockedExportsLeaveTheBudgetToOthers(t *testing.T) {
	r := newRig(t, Limits{ConnBytes: 16 * mib, TotalBytes: 4 * mib, Stall: patience}, ExportConfig{})
	var exports []*Export
	var disks []*memory
	// Each export takes all that it can get, and then becomes blocked with requests left to admit.
	for i, want := range []int{4, 4, 4, 4, 1} {
		name := fmt.Sprint(i)
		e, disk := r.add(ExportConfig{Name: name, Size: rigSize})
		exports = append(exports, e)
		disks = append(disks, disk)
		disk.hold(all)
		dial(t, r.addr).enter(name).put(reads(5, mib))
		eventually(t, "export "+name+" has its share", func() bool { return disk.holding() >= want })
		never(t, "export "+name+" has more than its share", func() bool { return disk.holding() > want })
		e.SetBlocked(true)
	}

	// Memory that comes free goes to an export that is no longer blocked, past those that have waited longer.
	exports[4].SetBlocked(false)
	for _, c := range exports[0].listClients() {
		c.abort(ErrClosed)
	}
	disks[0].release()
	eventually(t, "the last export has the whole budget", func() bool { return disks[4].holding() == 4 })

	for i, e := range exports {
		for _, c := range e.listClients() {
			c.abort(ErrClosed)
		}
		disks[i].release()
	}
}
