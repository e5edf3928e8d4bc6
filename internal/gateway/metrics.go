package gateway

import (
	"strconv"

	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

var (
	poolStates   = []rmr.State{rmr.Healthy, rmr.Degraded, rmr.Waiting, rmr.Fenced, rmr.Failed}
	memberStates = []rmr.MemberState{rmr.MemberNormal, rmr.MemberSyncing, rmr.MemberReconnecting, rmr.MemberFailed, rmr.MemberMaintenance}
)

func (g *Gateway) collect(sink metrics.Sink) {
	for _, v := range g.list() {
		if g.shows(v) {
			sink := sink.With("pool", v.config.Name)
			collectPool(sink, v.status())
			sink.Counter("pool_handovers_total", "Times that this gateway has handed the pool over to another migratable one.", v.handOvers())
			v.stats.Collect(sink)
		}
	}
}

func collectPool(sink metrics.Sink, s Status) {
	for _, state := range poolStates {
		sink.With("state", string(state)).Bool("pool_state", "1 for the state that the pool is in.", s.State == state)
	}
	sink.Gauge("pool_size_bytes", "Size of the pool.", float64(s.Size))
	sink.Bool("pool_standby", "1 while this gateway waits only because another holds the pool.", s.Standby)
	if s.Standby {
		collectStandbyPaths(sink, s)
		return
	}
	sink.Gauge("pool_members", "Members of the pool that hold data.", float64(len(s.DataMembers())))
	sink.Gauge("pool_copies", "Members that are up and hold all data.", float64(s.Copies))
	sink.Gauge("pool_min_copies", "Members that must take a write.", float64(s.MinCopies))
	sink.Counter("pool_retries_total", "Requests that were sent to the members again.", s.Retries)
	sink.Bool("pool_sync_paused", "1 while resync is paused.", s.SyncPaused)
	sink.Gauge("pool_sync_limit_bytes_per_second", "Limit on resync; 0 for none.", float64(s.SyncRate))
	sink.Gauge("pool_max_iops", "Limit on the clients' operations a second; 0 for none.", float64(s.MaxIOPS))
	sink.Gauge("pool_max_bandwidth_bytes_per_second", "Limit on the clients' reads and writes; 0 for none.", float64(s.MaxBandwidth))
	sink.Counter("pool_delayed_requests_total", "Requests that have waited for the pool's limits.", s.DelayedRequests)
	sink.Bool("pool_checksums", "1 if every member checks every block that it reads.", s.Checksums)
	sink.Gauge("pool_unreadable_blocks", "Blocks that are known to be bad on every complete member, up to 16.", float64(len(s.BadOffsets)))
	collectSnapshots(sink, s.Status)
	for _, m := range s.Members {
		sink := sink.With("member", strconv.Itoa(m.ID))
		for _, state := range memberStates {
			sink.With("state", string(state)).Bool("member_state", "1 for the state that the member is in.", m.State == state)
		}
		sink.Bool("member_witness", "1 if the member votes, and holds no data.", m.Witness)
		sink.Gauge("member_dirty_bytes", "Bytes that the member has left to fetch.", float64(m.DirtyBytes))
		sink.Counter("member_synced_bytes_total", "Bytes that the member has fetched from its peers.", uint64(m.SyncedBytes))
		sink.Bool("member_safe_to_stop", "1 if the pool would go on without the member.", m.SafeToStop)
		sink.Counter("member_bad_blocks_total", "Blocks that have failed their checksums on the member.", m.BadBlocks)
		sink.Counter("member_mended_blocks_total", "Bad blocks of the member that are good again.", m.MendedBlocks)
		sink.Bool("member_failing_disk", "1 if the member keeps finding bad blocks.", m.FailingDisk)
		sink.Bool("member_slow", "1 if the member is far slower than the others, or set aside for that.", m.Slow)
		sink.Paths(m.Paths)
	}
}

// collectStandbyPaths is all that a standby says of the members. Their states are for the holder to judge.
func collectStandbyPaths(sink metrics.Sink, s Status) {
	for _, m := range s.Members {
		sink.With("member", strconv.Itoa(m.ID)).Paths(m.Paths)
	}
}

// collectSnapshots is silent until the index has been read, since zeros would look like a reset of the counter.
func collectSnapshots(sink metrics.Sink, s rmr.Status) {
	var snapshots rmr.SnapshotStatus
	switch {
	case s.Snapshots != nil:
		snapshots = *s.Snapshots
	case s.Size == 0 || s.SnapshotSpace > 0:
		return
	}
	sink.Gauge("pool_snapshots", "Snapshots of the pool.", float64(snapshots.Count))
	sink.Gauge("pool_snapshot_space_bytes", "Space that the snapshots may use; 0 until the pool has one.", float64(s.SnapshotSpace))
	sink.Gauge("pool_snapshot_used_bytes", "Space that the snapshots use.", float64(snapshots.UsedBytes))
	sink.Gauge("pool_snapshot_fullness_ratio", "Share of the snapshot space that is used or, if that is fuller, of its index.", snapshots.Fullness)
	sink.Bool("pool_snapshot_fail_writes", "1 if writes fail when the snapshot space is full, and 0 if snapshots are dropped.", s.SnapshotFull == rmr.FailWrites)
	sink.Counter("pool_snapshots_dropped_total", "Times that the pool has given up snapshots in order to go on.", snapshots.Dropped)
	var lastDropped int64
	if snapshots.Dropped > 0 {
		lastDropped = snapshots.LastDropped.Unix()
	}
	sink.Gauge("pool_snapshot_last_drop_timestamp_seconds", "When the pool last gave up a snapshot; 0 if it never has.", float64(lastDropped))
	sink.Bool("pool_rolling_back", "1 while all I/O waits for a rollback.", snapshots.RollingBackTo != "")
}
