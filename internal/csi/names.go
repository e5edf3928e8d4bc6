package csi

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	// maxName is the specification's limit for a name, and for an id.
	maxName = 128
	// maxKept is the longest name that is not hashed. Kubernetes' own fit, and
	// so does a snapshot's id, which holds two names and the pool's id.
	maxKept = 45

	hashedPrefix   = "csi."
	snapshotPrefix = "csi-"
)

// CheckName refuses what the specification forbids as the name of a volume or a snapshot.
func CheckName(name string) error {
	isBanned := func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\n\r", r) }
	switch {
	case name == "":
		return Invalidf("the name is missing")
	case len(name) > maxName:
		return Invalidf("the name %.40q... has %d bytes, and may have at most %d", name, len(name), maxName)
	case strings.ContainsFunc(name, isBanned):
		return Invalidf("the name %q has a control character; choose another", name)
	}
	return nil
}

// PoolName returns the name of a volume's pool. That is the volume's own if it
// is short and plain, as pvc-UUID is, and else a hash. No two names share one.
func PoolName(volume string) string {
	if isPlain(volume) && !strings.HasPrefix(volume, hashedPrefix) {
		return volume
	}
	return hashed(volume)
}

// LooksLikeVolume reports whether a pool has a name that Kubernetes or [PoolName] has made up.
func LooksLikeVolume(pool string) bool {
	return strings.HasPrefix(pool, "pvc-") || strings.HasPrefix(pool, hashedPrefix)
}

// SnapshotName returns the name that a snapshot has in its pool. Its prefix
// sets it apart from the snapshots that an administrator takes.
func SnapshotName(snapshot string) string {
	if isPlain(snapshot) {
		return snapshotPrefix + snapshot
	}
	return hashed(snapshot)
}

// IsSnapshotName reports whether a name has the form of [SnapshotName].
func IsSnapshotName(name string) bool {
	hasPrefix := strings.HasPrefix(name, snapshotPrefix) || strings.HasPrefix(name, hashedPrefix)
	return hasPrefix && rmr.CheckSnapshotName(name) == nil
}

func isPlain(name string) bool { return len(name) <= maxKept && rmr.CheckName(name) == nil }

// hashed keeps 160 bits.
func hashed(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hashedPrefix + hex.EncodeToString(sum[:20])
}
