package nbd

import "time"

// Limits bound what clients can cost. A field that is not positive takes its default.
type Limits struct {
	// Connections is the number of clients past the handshake (1024); more are
	// refused. As many again may be in the handshake, where one more displaces
	// the oldest.
	Connections int
	// Handshake is the time allowed for the whole handshake (10 s).
	Handshake time.Duration
	// OptionBytes is the size of the largest handshake option (16 KiB).
	OptionBytes int
	// Requests is the number of requests in flight on one connection (512).
	Requests int
	// ConnBytes is the payload in flight on one connection (32 MiB). A larger
	// request goes alone.
	ConnBytes int
	// TotalBytes is the payload in flight on all connections (64 MiB). So that
	// nobody starves, the first 128 KiB of each connection do not count, and
	// each export can always have one request. Blocked exports can raise the
	// total to four times this; see [Export.SetBlocked].
	TotalBytes int
	// Stall is how long a client may take to move 256 KiB of a payload or of its
	// replies while others wait for it, for memory or for a shutdown (2 s).
	Stall time.Duration
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Connections: positiveOr(l.Connections, 1024),
		Handshake:   positiveOr(l.Handshake, 10*time.Second),
		OptionBytes: positiveOr(l.OptionBytes, 16<<10),
		Requests:    positiveOr(l.Requests, 512),
		ConnBytes:   positiveOr(l.ConnBytes, MaxPayload),
		TotalBytes:  positiveOr(l.TotalBytes, 64<<20),
		Stall:       positiveOr(l.Stall, 2*time.Second),
	}
}

func positiveOr[T int | time.Duration](v, fallback T) T {
	if v > 0 {
		return v
	}
	return fallback
}
