package disk

import (
	"fmt"
	"slices"
)

// Mode says whether I/O goes through the page cache.
type Mode int

const (
	// Auto is Buffered for a file and Direct for a block device.
	Auto Mode = iota
	// Direct bypasses the page cache.
	Direct
	// Buffered uses the page cache.
	Buffered
)

var modeNames = []string{Auto: "auto", Direct: "direct", Buffered: "buffered"}

// ParseMode is the inverse of [Mode.String]. The empty string is Auto.
func ParseMode(s string) (Mode, error) {
	if s == "" {
		return Auto, nil
	}
	if i := slices.Index(modeNames, s); i >= 0 {
		return Mode(i), nil
	}
	return Auto, fmt.Errorf("unknown I/O mode %q; use auto, direct or buffered", s)
}

func (m Mode) valid() bool { return m >= 0 && int(m) < len(modeNames) }

// String returns "auto", "direct" or "buffered".
func (m Mode) String() string {
	if !m.valid() {
		return fmt.Sprintf("Mode(%d)", int(m))
	}
	return modeNames[m]
}
