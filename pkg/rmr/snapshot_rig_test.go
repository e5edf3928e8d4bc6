package rmr_test

import (
	"bytes"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const grain = 16 << 10

// album is a pool, with what it and each of its snapshots must hold.
type album struct {
	*cluster
	pool    *rmr.Pool
	gateway gateway
	live    []byte
	shots   map[string][]byte
	writes  uint64
}

// newAlbum serves a pool whose first half holds data.
func (c *cluster) newAlbum() *album {
	c.create(0)
	a := &album{cluster: c, live: make([]byte, poolSize), shots: map[string][]byte{}}
	a.reopen()
	a.put(0, poolSize/2)
	return a
}

// reopen lets the gateway crash, if there is one, and starts another.
func (a *album) reopen() {
	if a.pool != nil {
		a.gateway.mem.Kill(false)
	}
	a.gateway = a.cluster.gateway()
	a.pool = a.open(a.gateway, rmr.PoolConfig{})
	a.await(a.pool, rmr.Healthy)
}

func (a *album) tryPut(off, n int) error {
	a.writes++
	data := pattern(a.writes, n)
	_, err := a.pool.WriteAt(data, int64(off))
	if err == nil {
		copy(a.live[off:], data)
	}
	return err
}

func (a *album) put(off, n int) {
	a.Helper()
	a.must(a.tryPut(off, n))
}

func (a *album) take(name string) {
	a.Helper()
	a.must(a.pool.CreateSnapshot(ctx, name))
	a.shots[name] = slices.Clone(a.live)
}

func (a *album) snapshot(name string) *rmr.Snapshot {
	a.Helper()
	s, err := a.pool.OpenSnapshot(ctx, name)
	a.must(err)
	return s
}

func (a *album) list() []rmr.SnapshotInfo {
	list, err := a.pool.Snapshots(ctx)
	a.must(err)
	return list
}

// check demands that the pool has exactly these snapshots, and that they and the pool hold what they must.
func (a *album) check(names ...string) {
	a.Helper()
	a.expect(a.pool, a.live, 0)
	var listed []string
	for _, info := range a.list() {
		listed = append(listed, info.Name)
		got := make([]byte, info.Size)
		_, err := a.snapshot(info.Name).ReadAt(got, 0)
		a.must(err)
		if !bytes.Equal(got, a.shots[info.Name]) {
			a.Fatalf("snapshot %s has changed", info.Name)
		}
	}
	if !slices.Equal(listed, names) {
		a.Fatalf("the snapshots are %v, want %v", listed, names)
	}
}

func (a *album) expectUsed(want int64) {
	a.Helper()
	var listed int64
	for _, info := range a.list() {
		listed += info.UsedBytes
	}
	if used := a.pool.Status().Snapshots.UsedBytes; used != want || listed != want {
		a.Fatalf("the status has %d bytes used and the list %d, want %d", used, listed, want)
	}
}

func (a *album) expectWarning(words string) {
	a.Helper()
	if warnings := strings.Join(a.pool.Status().Warnings, "\n"); !strings.Contains(warnings, words) {
		a.Fatalf("no warning has %q: %s", words, warnings)
	}
}

// marked returns the ranges, as pairs of offsets, for which an extent function says yes.
func (a *album) marked(size int64, extent func(off, limit int64) (int64, bool, error)) (ranges []int64) {
	for off := int64(0); off < size; {
		n, yes, err := extent(off, size-off)
		a.must(err)
		if last := len(ranges) - 1; yes && last > 0 && ranges[last] == off {
			ranges[last] += n
		} else if yes {
			ranges = append(ranges, off, off+n)
		}
		off += n
	}
	return ranges
}

// spoilEverywhere flips a bit of a block on all members.
func (c *cluster) spoilEverywhere(off int64) {
	for _, h := range c.hosts {
		var b [1]byte
		h.medium.Peek(b[:], dataOffset+off)
		h.medium.Poke([]byte{^b[0]}, dataOffset+off)
	}
}

// logHead finds the head of the snapshots' index, as docs/snapshot-format.md describes it.
func (c *cluster) logHead() int64 {
	magic := make([]byte, 8)
	for off := int64(poolSize); off < 2*poolSize; off += 4096 {
		c.hosts[0].medium.Peek(magic, dataOffset+off)
		if string(magic) == "RMRSNAP1" {
			return off
		}
	}
	c.Fatal("the index has no log")
	return 0
}
