package controller

import (
	"cmp"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/size"
)

const (
	// sizeUnit suits both block sizes, of which the members' disks decide.
	sizeUnit    = 4096
	defaultSize = 1 << 30
	minSize     = 1 << 20
	// maxSize is what a pool holds with chunks of the default size.
	maxSize = 64 << 40

	// Below these sizes mkfs.xfs refuses, and mkfs.ext4 leaves out the journal or little else.
	minXFS  = 300 << 20
	minExt4 = 16 << 20
)

// sizeRange is a capacity range. A bound of 0 is none.
type sizeRange struct{ required, limit int64 }

func parseRange(r *spec.CapacityRange) (sizeRange, error) {
	s := sizeRange{required: r.GetRequiredBytes(), limit: r.GetLimitBytes()}
	switch {
	case s.required < 0 || s.limit < 0:
		return s, csi.Invalidf("the capacity range of %d to %d bytes has a negative size", s.required, s.limit)
	case s.limit != 0 && s.required > s.limit:
		return s, csi.Invalidf("the capacity range requires %d bytes, which is more than its limit of %d", s.required, s.limit)
	case s.required > maxSize:
		return s, status.Errorf(codes.OutOfRange, "a volume holds at most %s, and %s is required", size.Format(maxSize), size.Format(s.required))
	}
	return s, nil
}

func (s sizeRange) has(bytes int64) bool {
	return bytes >= s.required && (s.limit == 0 || bytes <= s.limit)
}

// choose returns the smallest size in the range that is at least least, or one near usual if none is required.
func (s sizeRange) choose(least, usual int64) (int64, error) {
	if s.limit != 0 {
		usual = min(usual, s.limit/sizeUnit*sizeUnit)
	}
	bytes := max(cmp.Or(s.required, usual), least)
	bytes = (bytes + sizeUnit - 1) / sizeUnit * sizeUnit
	if !s.has(bytes) {
		return 0, status.Errorf(codes.OutOfRange, "the limit of %d bytes is too low: this volume needs at least %d, and a multiple of %d", s.limit, bytes, sizeUnit)
	}
	return bytes, nil
}

// leastFor returns the size below which a volume cannot be used in some of these ways.
func leastFor(accesses []csi.Access) int64 {
	least := int64(minSize)
	for _, a := range accesses {
		switch {
		case a.FSType == csi.XFS:
			least = max(least, minXFS)
		case !a.Block:
			least = max(least, minExt4)
		}
	}
	return least
}

// chunkSizeFor returns 0 for the default. A store has at most 2^29 chunks,
// and that of a large volume needs room to grow, and for its snapshots.
func chunkSizeFor(bytes int64) int {
	const largeVolume, largeChunk = 4 << 40, 1 << 20
	if bytes > largeVolume {
		return largeChunk
	}
	return 0
}
