package node

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const maxRanges = 1000

// Info describes a store, as the store itself sees things. A member that has been
// dropped does not know it until it joins again.
type Info struct {
	Pool          string `json:"pool"`
	PoolID        string `json:"pool_id"`
	StoreID       string `json:"store_id"`
	Size          int64  `json:"size"`
	DataOffset    int64  `json:"data_offset"`
	FormatVersion int    `json:"format_version"`
	ChunkSize     int    `json:"chunk_size"`
	BlockSize     int    `json:"block_size"`
	Member        int    `json:"member"`
	// SnapshotBytes lie behind the pool's Size, and are for its snapshots.
	SnapshotBytes int64 `json:"snapshot_bytes,omitempty"`
	// State is label, new, complete, syncing, witness, replaced or unavailable.
	State     string `json:"state"`
	View      string `json:"view"`
	MinCopies int    `json:"min_copies"`
	Holder    string `json:"holder,omitempty"`
	Problem   string `json:"problem,omitempty"`
	Joined    bool   `json:"joined"`
	// Damaged says that a sector of the maps was bad when the store was opened.
	Damaged     bool  `json:"damaged"`
	DirtyBytes  int64 `json:"dirty_bytes"`
	SyncedBytes int64 `json:"synced_bytes"`
	// Checksums says that every block that is read is checked. A store of format 2 has none
	// yet while it is being upgraded.
	Checksums bool `json:"checksums"`
	// BadOffsets lists up to 16 blocks that have failed their checksums, and are not mended yet.
	BadOffsets []int64 `json:"bad_offsets,omitempty"`
	// UnsureBytes have checksums that a crash may have left out of date, and are yet to be compared.
	UnsureBytes int64 `json:"unsure_bytes,omitempty"`
	Counters
	Members []MemberInfo `json:"members"`
	Maps    []MapInfo    `json:"maps"`
}

// Counters count a store's work for gateways. Zeroing counts as a write of no bytes.
type Counters struct {
	Reads        uint64 `json:"reads"`
	Writes       uint64 `json:"writes"`
	Flushes      uint64 `json:"flushes"`
	ReadBytes    uint64 `json:"read_bytes"`
	WrittenBytes uint64 `json:"written_bytes"`
	Errors       uint64 `json:"errors"`
	// BadBlocks have failed their checksums, and MendedBlocks are good again.
	BadBlocks    uint64 `json:"bad_blocks"`
	MendedBlocks uint64 `json:"mended_blocks"`
}

// MemberInfo is one member in a store's view.
type MemberInfo struct {
	ID      int    `json:"id"`
	Address string `json:"address"`
	// State is complete, syncing, out, witness or disabled.
	State string `json:"state"`
}

// MapInfo sums up the own map, the intent map, or the map for another member.
type MapInfo struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
	// Ranges holds the offset and length of the first 1,000 runs. Only Inspect fills it.
	Ranges [][2]int64 `json:"ranges,omitempty"`
}

// Inspect describes the store or label on a disk. It never writes.
func Inspect(d Disk) (Info, error) {
	s, err := store.Open(d)
	if err != nil {
		return Info{}, err
	}
	if s.Header().Size == 0 {
		return labelInfo(s.Header().Name), nil
	}
	meta, err := loadMetadata(s)
	if err != nil {
		return Info{}, err
	}
	return describe(meta, maxRanges), nil
}

// Status describes the node's stores and labels, in the order of their names.
func (n *Node) Status() []Info {
	all := []Info{}
	for _, l := range n.stores.allLabels() {
		all = append(all, labelInfo(l.pool))
	}
	for _, m := range n.stores.all() {
		all = append(all, m.reporter.info())
	}
	slices.SortFunc(all, func(a, b Info) int { return strings.Compare(a.Pool, b.Pool) })
	return all
}

func labelInfo(pool string) Info {
	return Info{
		Pool: wire.Printable(pool), DataOffset: store.DataOffset, FormatVersion: store.Format1, State: "label",
		Members: []MemberInfo{}, Maps: []MapInfo{},
	}
}

// describe lists at most the given number of runs for each map.
func describe(meta *metadata, runs int) Info {
	v := meta.view()
	info := Info{
		Pool: wire.Printable(meta.name), PoolID: meta.shape.Pool.String(), StoreID: meta.id.String(),
		Size: meta.shape.Size, ChunkSize: meta.shape.ChunkSize, BlockSize: meta.shape.BlockSize,
		DataOffset: store.DataOffset, FormatVersion: meta.store.Version(), Damaged: meta.store.Damaged(),
		Checksums: meta.store.Summed() == store.AllSummed,
		Member:    meta.self, View: v.ID.String(), MinCopies: v.W, State: "new", Members: []MemberInfo{},
	}
	if meta.self != 0 {
		info.State = stateIn(v, meta.self)
	}
	if v.Data().Has(meta.self) {
		info.Size = v.PoolSize()
		info.SnapshotBytes = v.Size - info.Size
	}
	if info.State == "complete" && (meta.truncated || meta.state.Untrusted) {
		info.State = "syncing"
	}
	if meta.truncated {
		info.Problem = truncatedProblem
	}
	if err := checkNeeds(v); err != nil {
		info.Problem = err.Error()
	}
	if meta.state.Replaced {
		info.State = "replaced"
		info.Problem = "this store has been replaced or removed, and its data is out of date; remove it from this node"
	}
	addMap := func(name string, b *bitmap.Bitmap) {
		m := MapInfo{Name: name, Bytes: min(meta.bytesIn(b), info.Size+info.SnapshotBytes)}
		for run := range setRanges(b, meta.shift, meta.shape.Size) {
			if len(m.Ranges) == runs {
				break
			}
			m.Ranges = append(m.Ranges, [2]int64{run.Offset, run.Length})
		}
		info.Maps = append(info.Maps, m)
	}
	addMap("own", meta.own())
	addMap("intent", meta.intent())
	info.DirtyBytes = info.Maps[0].Bytes
	for id := range v.All().All() {
		info.Members = append(info.Members, MemberInfo{ID: id, Address: v.Members[id].Addr, State: stateIn(v, id)})
		if id != meta.self && id != v.Witness {
			addMap(fmt.Sprintf("member %d", id), meta.mapFor(id))
		}
	}
	return info
}

func stateIn(v *wire.View, id int) string {
	switch {
	case v.Complete.Has(id):
		return "complete"
	case v.Active.Has(id):
		return "syncing"
	case v.Disabled.Has(id):
		return "disabled"
	case id == v.Witness:
		return "witness"
	}
	return "out"
}
