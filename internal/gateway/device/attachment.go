package device

// Each device has a random number, by which the members know whether the pool's last gateway
// served this very device. The kernel keeps only the identifier, whose form release 1 relies on.
// So the number is in a file beside the link, which like the device outlasts a process and not
// a boot. A number that is out of date can only keep a device from being resumed.

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// attachmentPath has a colon, which no link's name has.
func attachmentPath(pool string) string { return filepath.Join(linkDir, "."+pool+":attachment") }

func timelinePath(pool string) string { return filepath.Join(linkDir, "."+pool+":timeline") }

// NewAttachment draws a number for a device that is yet to be attached.
func NewAttachment() uint64 { return rand.Uint64() | 1 }

// Attachment returns the device's number, or 0 if it has none, as one of release 1 has not.
func (d Device) Attachment() uint64 { return readNumber(attachmentPath(d.Pool)) }

// Timeline returns the timeline that the users of a migratable device know. Without a record it is the oldest.
func (d Device) Timeline() uint64 { return readNumber(timelinePath(d.Pool)) }

// RecordTimeline is for the gateway that will resume the pool's device.
func RecordTimeline(pool string, timeline uint64) error {
	return writeNumber(timelinePath(pool), timeline)
}

// readNumber returns 0 if the file has none.
func readNumber(path string) uint64 {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0
	}
	n, err := strconv.ParseUint(strings.TrimSpace(string(text)), 16, 64)
	if err != nil {
		return 0
	}
	return n
}

// RecordAttachment comes before the pool's device is attached, so that no crash leaves one without its number.
func RecordAttachment(pool string, n uint64) error { return writeNumber(attachmentPath(pool), n) }

func writeNumber(path string, n uint64) error {
	if err := os.MkdirAll(linkDir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, fmt.Appendf(nil, "%016x\n", n), 0o600)
}

// forgetAttachment leaves the number of a device that lingers for its last user.
func forgetAttachment(pool string) {
	d, err := Find(pool)
	if err == nil && d == nil {
		_ = os.Remove(attachmentPath(pool))
		_ = os.Remove(timelinePath(pool))
	}
}
