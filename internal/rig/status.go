package rig

import "time"

const statusPause = 150 * time.Millisecond

// The types here spell out the JSON fields again, and do not borrow the daemons'
// own, so that a renamed field breaks the tests as it would a user's script.

// PoolStatus is from `rmr-nbd status --json`.
type PoolStatus struct {
	Pool       string   `json:"pool"`
	Size       int64    `json:"size"`
	State      string   `json:"state"`
	Reason     string   `json:"reason"`
	Needed     []int    `json:"needed"`
	Holder     string   `json:"holder"`
	View       string   `json:"view"`
	MinCopies  int      `json:"min_copies"`
	Copies     int      `json:"copies"`
	SyncPaused bool     `json:"sync_paused"`
	Members    []Member `json:"members"`
	Checksums  bool     `json:"checksums"`
	BadOffsets []int64  `json:"bad_offsets"`

	Standby    bool `json:"standby"`
	ServedHere bool `json:"served_here"`

	SnapshotSpace int64 `json:"snapshot_space"`
}

// Member returns the zero value for an id that the pool lacks.
func (s PoolStatus) Member(id int) Member {
	for _, m := range s.Members {
		if m.ID == id {
			return m
		}
	}
	return Member{}
}

// Member is one member in a PoolStatus.
type Member struct {
	ID          int    `json:"id"`
	Address     string `json:"address"`
	Transport   string `json:"transport"`
	State       string `json:"state"`
	Reason      string `json:"reason"`
	DirtyBytes  int64  `json:"dirty_bytes"`
	SyncedBytes int64  `json:"synced_bytes"`
	SafeToStop  bool   `json:"safe_to_stop"`
	Witness     bool   `json:"witness"`
	Slow        bool   `json:"slow"`
	Paths       []Path `json:"paths"`

	BadBlocks    int64 `json:"bad_blocks"`
	MendedBlocks int64 `json:"mended_blocks"`
	FailingDisk  bool  `json:"failing_disk"`
}

// Path is one path, as either daemon reports it.
type Path struct {
	Name          string `json:"name"`
	Address       string `json:"address"`
	Peer          string `json:"peer"`
	Up            bool   `json:"up"`
	State         string `json:"state"`
	Encrypted     bool   `json:"encrypted"`
	Connections   int    `json:"connections"`
	Requests      int64  `json:"requests"`
	BytesSent     int64  `json:"bytes_sent"`
	BytesReceived int64  `json:"bytes_received"`
	Failovers     int64  `json:"failovers"`
	Reconnects    int64  `json:"reconnects"`
}

// StordStatus is from `rmr-stord status --json`.
type StordStatus struct {
	Stores []Store `json:"stores"`
	Paths  []Path  `json:"paths"`
}

// Store is from `rmr-stord status --json` or `inspect --json`.
type Store struct {
	Pool        string `json:"pool"`
	Path        string `json:"path"`
	Size        int64  `json:"size"`
	DataOffset  int64  `json:"data_offset"`
	Format      int    `json:"format_version"`
	Checksums   bool   `json:"checksums"`
	State       string `json:"state"`
	Problem     string `json:"problem"`
	SyncedBytes int64  `json:"synced_bytes"`
	Reads       int64  `json:"reads"`
	Writes      int64  `json:"writes"`
	Maps        []struct {
		Name  string `json:"name"`
		Bytes int64  `json:"bytes"`
	} `json:"maps"`
}

// Marked is how many bytes a map marks: "own", "intent" or "member N".
func (s Store) Marked(name string) int64 {
	for _, m := range s.Maps {
		if m.Name == name {
			return m.Bytes
		}
	}
	return 0
}
