package rtrs

import "time"

// The values of [PathStats.State].
const (
	StateConnecting   = "connecting"   // the first attempt is under way
	StateUp           = "up"           // it carries requests, or stands by
	StateReconnecting = "reconnecting" // down, and being tried again
	StateDisconnected = "disconnected" // by [Session.DisconnectPath]
	StateFailed       = "failed"       // it has used up its attempts
)

// PathStats describes one path, as one end sees it.
type PathStats struct {
	Name      string `json:"name"`           // on a server, what [Server.Disconnect] takes
	Addr      string `json:"address"`        // as dialled; on a server, the client's
	Peer      string `json:"peer,omitempty"` // on a server, the client's name
	Transport Scheme `json:"transport"`
	Up        bool   `json:"up"`
	State     string `json:"state"`
	// Reason says why the path is down, or why a bare host took its transport.
	Reason      string `json:"reason,omitempty"`
	Standby     bool   `json:"standby"` // a TCP path, idle while an RDMA path is up
	Encrypted   bool   `json:"encrypted"`
	Local       string `json:"local_address,omitempty"`
	Remote      string `json:"remote_address,omitempty"`
	Device      string `json:"rdma_device,omitempty"`
	DevicePort  int    `json:"rdma_port,omitempty"`
	Connections int    `json:"connections"`

	Requests      uint64 `json:"requests"`
	Replies       uint64 `json:"replies"`
	BytesSent     uint64 `json:"bytes_sent"` // of data, without headers
	BytesReceived uint64 `json:"bytes_received"`
	InFlight      int    `json:"in_flight"`
	// Failovers counts requests that moved: on a client away from this path,
	// and on a server onto it.
	Failovers        uint64 `json:"failovers"`
	Reconnects       uint64 `json:"reconnects"`
	FailedReconnects uint64 `json:"failed_reconnects"`

	// RoundTrip is the smoothed time of a heartbeat, on a client.
	RoundTrip time.Duration `json:"round_trip_ns"`
	// Latency is from request to reply, without the wait for a permit.
	// Empty buckets are left out.
	Latency    []LatencyBucket `json:"latency,omitempty"`
	LatencySum time.Duration   `json:"latency_sum_ns"`

	// A poll is a batch of frames that arrived and were handled together.
	// Heartbeats do not count.
	Polls          uint64 `json:"polls"`
	Completions    uint64 `json:"completions"`
	MaxCompletions uint64 `json:"max_completions_per_poll"`

	// DeviceCounters are those of the whole RDMA port, and may lag a little.
	DeviceCounters map[string]uint64 `json:"device_counters,omitempty"`
}

// LatencyBucket counts the requests that took less than Below and at least
// half of it. The first bucket (1 µs) and the last (67 s) are open-ended.
type LatencyBucket struct {
	Below time.Duration `json:"below_ns"`
	Count uint64        `json:"count"`
}
