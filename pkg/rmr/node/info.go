package node

import (
	"cmp"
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
	// State is label, new, complete, syncing or replaced.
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
}

// MemberInfo is one member in a store's view.
type MemberInfo struct {
	ID      int    `json:"id"`
	Address string `json:"address"`
	// State is complete, syncing, out or disabled.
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
	var state wire.State
	if err := decodeState(s, &state); err != nil {
		return Info{}, err
	}
	return describe(s, &state, maxRanges), nil
}

// Status describes the node's stores and labels, in the order of their names.
func (n *Node) Status() []Info {
	all := []Info{}
	n.mon.Lock()
	for _, l := range n.labels {
		all = append(all, labelInfo(l.pool))
	}
	n.mon.Unlock()
	for _, m := range *n.members.Load() {
		m.Lock()
		info, pulse := describe(m.store, &m.state, 0), m.pulse()
		info.Holder, info.Joined, info.Counters = m.holder.other(0, n.rt.Now()), m.joined, m.counters
		info.Problem, info.DirtyBytes, info.SyncedBytes = cmp.Or(pulse.Problem, info.Problem), pulse.Dirty[ownMap], pulse.Fetched
		m.Unlock()
		all = append(all, info)
	}
	slices.SortFunc(all, func(a, b Info) int { return strings.Compare(a.Pool, b.Pool) })
	return all
}

func labelInfo(pool string) Info {
	return Info{
		Pool: wire.Printable(pool), DataOffset: store.DataOffset, FormatVersion: store.FormatVersion, State: "label",
		Members: []MemberInfo{}, Maps: []MapInfo{},
	}
}

func describe(s *store.Store, state *wire.State, ranges int) Info {
	h, v := s.Header(), &state.View
	info := labelInfo(h.Name)
	info.PoolID, info.StoreID, info.FormatVersion = wire.ID(h.Pool).String(), wire.ID(h.Store).String(), s.Version()
	info.Size, info.ChunkSize, info.BlockSize, info.Damaged = h.Size, h.ChunkSize, h.BlockSize, s.Damaged()
	info.Member, info.View, info.MinCopies, info.State = v.Find(h.Store), v.ID.String(), v.W, "new"
	if info.Member != 0 {
		info.Size, info.State = v.Size, standing(v, info.Member)
	}
	if state.Replaced {
		info.State = "replaced"
		info.Problem = "this store has been replaced or removed, and its data is out of date; remove it from this node"
	}
	addMap := func(name string, i int) {
		b, chunk := s.Map(i), int64(h.ChunkSize)
		m := MapInfo{Name: name, Bytes: min(b.Count()*chunk, info.Size)}
		for from := b.NextSet(0); from < b.Len() && len(m.Ranges) < ranges; {
			to := b.NextClear(from)
			m.Ranges = append(m.Ranges, [2]int64{from * chunk, min(to*chunk, h.Size) - from*chunk})
			from = b.NextSet(to)
		}
		info.Maps = append(info.Maps, m)
	}
	addMap("own", ownMap)
	addMap("intent", intentMap)
	info.DirtyBytes = info.Maps[0].Bytes
	for id := range v.All().All() {
		info.Members = append(info.Members, MemberInfo{id, v.Members[id].Addr, standing(v, id)})
		if id != info.Member {
			addMap(fmt.Sprintf("member %d", id), id)
		}
	}
	return info
}

func standing(v *wire.View, id int) string {
	switch {
	case v.Complete.Has(id):
		return "complete"
	case v.Active.Has(id):
		return "syncing"
	case v.Disabled.Has(id):
		return "disabled"
	}
	return "out"
}

func (m *member) bytesIn(b *bitmap.Bitmap) int64 { return min(b.Count()<<m.shift, m.shape.Size) }

// user names the gateway that has this member active, if any. The caller does not hold the lock.
func (m *member) user() string {
	m.Lock()
	defer m.Unlock()
	return m.holder.other(0, m.rt.Now())
}

func (m *member) pulse() *wire.Pulse {
	p := &wire.Pulse{Mark: m.durable, Progress: m.disk.Progress() + m.demanded, Synced: m.synced, Fetched: m.fetched}
	for i := range p.Dirty {
		p.Dirty[i] = m.bytesIn(m.store.Map(i))
	}
	if s := m.resync; s != nil {
		p.Dirty[ownMap], p.Problem = m.bytesIn(s.pending), s.problem
	}
	if m.broken != nil {
		p.Broken = true
		p.Problem = m.broken.Error()
	}
	punch, inPlace := fastZeroing(m.disk)
	p.SlowPunch = !punch
	p.SlowZero = !inPlace
	return p
}

func (m *member) report(gateway uint64) *wire.Report {
	suspect := m.state.Failed || m.state.Boot != m.node.cfg.Boot
	return &wire.Report{
		MinVersion: lowestVersion(&m.state.View), MaxVersion: wire.NeedsVersion, Can: wire.MemberFeatures,
		Shape: m.shape, Store: m.id, State: m.state,
		Count: m.count, Token: m.era, Joined: m.joined, Restarted: !m.unbroken,
		LostCache: suspect && m.store.Map(intentMap).Count() > 0,
		Busy:      m.inControl, Holder: m.holder.other(gateway, m.rt.Now()), Beats: m.holder.beats, Pulse: *m.pulse(),
	}
}
