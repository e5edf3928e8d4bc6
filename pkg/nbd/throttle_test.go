package nbd

import "testing"

func TestThrottledExportTakesNothingFromAnother(t *testing.T) {
	r := newRig(t, Limits{ConnBytes: 4 * mib, TotalBytes: 4 * mib, Stall: patience}, ExportConfig{})
	_, other := r.add(ExportConfig{Name: "other", Size: rigSize})
	r.export.SetThrottled(true)
	r.disk.hold(all)
	for range 2 {
		r.open().put(reads(8, mib))
	}
	eventually(t, "its own memory is taken", func() bool { return r.disk.holding() == 4 })
	other.hold(all)
	neighbour := dial(t, r.addr).enter("other")
	neighbour.put(reads(4, mib))
	eventually(t, "the other export has the whole budget", func() bool { return other.holding() == 4 })
	never(t, "it took more than its own budget", func() bool { return r.disk.holding() > 4 })

	// Each request gives its memory back to the budget that it came from, as the rig checks at the end.
	r.export.SetThrottled(false)
	for _, e := range []*Export{r.export, r.server.lookup("other")} {
		for _, c := range e.listClients() {
			c.abort(ErrClosed)
		}
	}
	r.disk.release()
	other.release()
}
