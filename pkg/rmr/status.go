package rmr

import (
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// State is the state of a pool.
type State string

// The states of a pool.
const (
	Healthy  State = "healthy"  // it serves, and every member is normal
	Degraded State = "degraded" // it serves otherwise
	Waiting  State = "waiting"  // for members, or for a gateway
	Fenced   State = "fenced"   // another gateway has taken over
	Failed   State = "failed"   // it has ended for another reason
)

// MemberState is the state of a member.
type MemberState string

// The states of a member.
const (
	MemberNormal       MemberState = "normal"
	MemberSyncing      MemberState = "syncing"      // it gets writes, and fetches what it missed
	MemberReconnecting MemberState = "reconnecting" // it is out of reach, or about to join
	MemberFailed       MemberState = "failed"       // its node answers, but its store is missing, full, failing or too slow
	MemberMaintenance  MemberState = "maintenance"
)

// Status describes a pool. Its shape is zero until a member has answered.
type Status struct {
	Pool      string `json:"pool"`
	ID        ID     `json:"id"`
	Size      int64  `json:"size"`
	ChunkSize int    `json:"chunk_size"`
	BlockSize int    `json:"block_size"`
	State     State  `json:"state"`
	// Reason says why the pool waits or has ended, and Needed which members would help.
	Reason string `json:"reason,omitempty"`
	Needed []int  `json:"needed,omitempty"`
	Holder string `json:"holder"`
	// Standby says that this gateway waits only because the pool is another's.
	Standby    bool   `json:"standby,omitempty"`
	View       string `json:"view"`
	MinCopies  int    `json:"min_copies"`
	Copies     int    `json:"copies"` // complete ones
	SyncRate   int64  `json:"sync_rate"`
	SyncDepth  int    `json:"sync_depth"`
	SyncPaused bool   `json:"sync_paused"`
	// MaxIOPS and MaxBandwidth are the pool's [Limits]. DelayedRequests counts those that have
	// waited for them, which only the pool's gateway knows.
	MaxIOPS         int64  `json:"max_iops"`
	MaxBandwidth    int64  `json:"max_bandwidth"`
	DelayedRequests uint64 `json:"delayed_requests"`
	// Retries counts the requests that were sent again.
	Retries uint64         `json:"retries"`
	Members []MemberStatus `json:"members"`
	// Checksums says that every member checks every block that it reads.
	Checksums bool `json:"checksums"`
	// BadOffsets lists up to 16 blocks of 4 KiB that were found bad on every complete member.
	// Reading one fails until it is overwritten whole.
	BadOffsets []int64 `json:"bad_offsets,omitempty"`
	// SnapshotSpace is the budget for snapshots, and 0 until the pool has one. SnapshotFull says what
	// gives way when that runs out. Only the pool's gateway knows Snapshots.
	SnapshotSpace int64           `json:"snapshot_space"`
	SnapshotFull  SnapshotPolicy  `json:"snapshot_full,omitempty"`
	Snapshots     *SnapshotStatus `json:"snapshots,omitempty"`
	// SnapshotIndexDamaged says that the pool waits, until its policy lets it drop all snapshots.
	SnapshotIndexDamaged bool `json:"snapshot_index_damaged,omitempty"`
	// Assignees are the hosts that [Pool.Assign] has recorded, and Shared says that they may be several.
	Assignees []string `json:"assignees,omitempty"`
	Shared    bool     `json:"shared,omitempty"`
	// Properties are those of [Pool.SetProperty].
	Properties map[string]string `json:"properties,omitempty"`
	// Warnings says whose writes a recovery has discarded, and what is amiss with the snapshots.
	Warnings []string `json:"warnings,omitempty"`
}

// MemberStatus describes a member.
type MemberStatus struct {
	ID        int         `json:"id"`
	Store     ID          `json:"store_id"`
	Address   string      `json:"address"`
	Transport string      `json:"transport"`
	State     MemberState `json:"state"`
	// Witness says that it votes, and holds no data.
	Witness bool `json:"witness"`
	// Reason says why it is not normal, or else what is wrong with it all the same.
	Reason string `json:"reason,omitempty"`
	// ObsoleteAddress is the recorded address, which its peers dial, if that no longer leads to it.
	ObsoleteAddress string `json:"obsolete_address,omitempty"`
	// DirtyBytes are left to fetch, and SyncedBytes have been fetched since the
	// member's process started. SyncSpeed is how fast DirtyBytes falls, each second.
	DirtyBytes  int64 `json:"dirty_bytes"`
	SyncedBytes int64 `json:"synced_bytes"`
	SyncSpeed   int64 `json:"sync_speed"`
	// Checksums says that it checks every block that it reads. BadBlocks counts those that
	// have failed since its process started, and MendedBlocks those that are good again.
	// FailingDisk says that it keeps finding bad ones.
	Checksums    bool   `json:"checksums"`
	BadBlocks    uint64 `json:"bad_blocks"`
	MendedBlocks uint64 `json:"mended_blocks"`
	FailingDisk  bool   `json:"failing_disk"`
	// Slow says that it is far slower than the others. If it has been set aside for that,
	// its state is MemberFailed. Only the pool's gateway knows this.
	Slow bool `json:"slow"`
	// SafeToStop says that the pool would go on serving without the member.
	SafeToStop bool             `json:"safe_to_stop"`
	Paths      []rtrs.PathStats `json:"paths"`
}

// Status asks nobody, and so returns at once.
func (p *Pool) Status() Status { return p.statusOf(p.control.Picture()) }

func (p *Pool) statusOf(picture *survey.Picture) Status {
	s := newStatus(p.name, picture)
	_, s.DelayedRequests = p.limiter.State()
	s.addSnapshots(p.snapshots.Catalog.Summary(), p.client.rt.Now())
	return s
}

func newStatus(name string, p *survey.Picture) Status {
	v := &p.View
	state, reason := p.State()
	s := Status{
		Pool: name, ID: ID(p.Shape.Pool), Size: v.PoolSize(), ChunkSize: p.Shape.ChunkSize, BlockSize: p.Shape.BlockSize,
		State: State(state), Reason: reason, Needed: slices.Collect(p.Needed.All()), Holder: p.Holder, Standby: p.StandingBy,
		View: v.ID.String(), MinCopies: v.W, Copies: (v.Complete & p.Up).Len(),
		SyncRate: v.Sync.Rate, SyncDepth: v.Sync.Depth, SyncPaused: v.Sync.Paused,
		MaxIOPS: v.Limits.IOPS, MaxBandwidth: v.Limits.Bandwidth,
		Retries: p.Retries, Members: []MemberStatus{}, Checksums: p.Checksums(), BadOffsets: p.BadEverywhere(),
		SnapshotSpace: v.Snapshots.Space, SnapshotFull: DropOldest,
		Assignees: v.Assignment.Names(), Shared: v.Assignment.Shared,
	}
	if v.Properties != "" {
		s.Properties = v.Properties.Map()
	}
	if v.Snapshots.FailWrites {
		s.SnapshotFull = FailWrites
	}
	for id := range v.All().All() {
		s.Members = append(s.Members, newMemberStatus(p, id))
		if discarded := p.Rows[id].Discarded; discarded != "" {
			s.Warnings = append(s.Warnings, discarded)
		}
	}
	return s
}

func newMemberStatus(p *survey.Picture, id int) MemberStatus {
	row := &p.Rows[id]
	state, reason := p.MemberState(id)
	m := MemberStatus{
		ID: id, Store: ID(p.View.Members[id].Store), Address: row.Address, ObsoleteAddress: row.ObsoleteAddr,
		State: MemberState(state), Reason: reason, SyncedBytes: row.Health.Fetched, SafeToStop: p.SafeToStop(id),
		Checksums: row.Health.Sums.All, BadBlocks: row.Health.Sums.Found, MendedBlocks: row.Health.Sums.Mended, FailingDisk: row.FailingDisk(),
		Slow: row.Slow != "", Witness: id == p.View.Witness, Paths: []rtrs.PathStats{},
	}
	if m.State != MemberNormal {
		m.DirtyBytes = p.DirtyBytes(id)
	}
	if m.State == MemberSyncing {
		m.SyncSpeed = row.SyncSpeed
	}
	if row.Link != nil {
		m.Paths = append(m.Paths, row.Link.Stats()...)
	}
	m.Transport = bestTransport(m.Paths)
	return m
}

// bestTransport returns RDMA if such a path is up, or else that of any path that is up,
// or else that of the first.
func bestTransport(paths []rtrs.PathStats) string {
	var best rtrs.Scheme
	for _, path := range paths {
		if path.Up && best != rtrs.SchemeRDMA {
			best = path.Transport
		}
	}
	if best == "" && len(paths) > 0 {
		best = paths[0].Transport
	}
	return string(best)
}
