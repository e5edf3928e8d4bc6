package stord

import "github.com/rmr-nbd/rmr/internal/metrics"

func (d *Daemon) collect(sink metrics.Sink) {
	d.collectNode(sink)
	status := d.Status()
	for _, s := range status.Listed {
		collectStore(sink.With("pool", s.Pool), s)
	}
	sink.With("direction", "in").Paths(status.Paths)
	sink.With("direction", "out").Paths(status.PeerPaths)
}

func (d *Daemon) collectNode(m metrics.Sink) {
	m.With("version", d.cfg.Version).With("zone", d.cfg.Zone).Gauge("node_info", "Always 1; the labels describe the node.", 1)
	space, err := d.catalog.Space()
	if err != nil {
		return
	}
	m.Gauge("node_total_bytes", "The size of the file system on which new stores are made.", float64(space.Total))
	m.Gauge("node_free_bytes", "Bytes left on that file system.", float64(space.Free))
	m.Gauge("node_used_bytes", "Bytes that the stores on that file system take.", float64(space.Used))
	m.Gauge("node_promised_bytes", "Bytes that those stores would take if they were full.", float64(space.Promised))
	for pool, used := range space.UsedBy {
		m.With("pool", pool).Gauge("store_used_bytes", "Bytes that the store's file takes.", float64(used))
	}
}

func collectStore(m metrics.Sink, s Store) {
	m.Bool("store_attached", "Whether the listed store is in service.", s.Attached)
	m.Bool("store_problem", "Whether the store reports a problem, which status names.", s.Problem != "")
	for _, state := range []string{Unavailable, "label", "new", "syncing", "complete", Witness, replaced} {
		m.With("state", state).Bool("store_state", "The state that the store itself knows of.", s.State == state)
	}
	if !s.Attached {
		return
	}
	m.Bool("store_joined", "Whether the store has joined its pool since it started or failed.", s.Joined)
	m.Bool("store_held", "Whether a gateway is using the store.", s.Holder != "")
	m.Gauge("store_size_bytes", "The pool's size.", float64(s.Size))
	m.Gauge("store_dirty_bytes", "Bytes that the store has yet to fetch.", float64(s.DirtyBytes))
	m.Counter("store_synced_bytes_total", "Bytes fetched from peers.", uint64(s.SyncedBytes))
	m.Counter("store_reads_total", "Reads for gateways.", s.Reads)
	m.Counter("store_writes_total", "Writes, trims and zeroings for gateways.", s.Writes)
	m.Counter("store_flushes_total", "Flushes for gateways.", s.Flushes)
	m.Counter("store_read_bytes_total", "Bytes read for gateways.", s.ReadBytes)
	m.Counter("store_written_bytes_total", "Bytes written for gateways.", s.WrittenBytes)
	m.Counter("store_errors_total", "Requests that failed on the disk.", s.Errors)
	m.Bool("store_checksums", "Whether every block that is read is checked.", s.Checksums)
	m.Counter("store_bad_blocks_total", "Blocks that have failed their checksums.", s.BadBlocks)
	m.Counter("store_mended_blocks_total", "Bad blocks that are good again.", s.MendedBlocks)
	for _, b := range s.Maps {
		m.With("map", b.Name).Gauge("store_map_bytes", "Bytes marked in the own map, the intent map, or the map for another member.", float64(b.Bytes))
	}
}
