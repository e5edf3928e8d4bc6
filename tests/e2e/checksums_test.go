//go:build integration

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	rotSize  = 16 * mib
	sumBlock = 4 * kib
)

// medium is what a pool's stores lie on.
type medium struct {
	device    bool
	io        string
	blockSize string
}

func (d medium) String() string {
	kind := "file"
	if d.device {
		kind = "device"
	}
	return fmt.Sprint(kind, ",", d.io, ",", d.blockSize)
}

func media() (all []medium) {
	for _, device := range []bool{false, true} {
		for _, io := range []string{"buffered", "direct"} {
			all = append(all, medium{device, io, "512"}, medium{device, io, "4096"})
		}
	}
	return all
}

// newMember also returns the file whose space the store takes.
func (d medium) newMember(h *rig.Rig, size int64) (m *rig.Stord, file string) {
	m = h.NewStord("--io", d.io)
	if d.device {
		file = h.Sparse(size + size/64 + 16*mib)
		m.Do("store", "add", "vol", h.Loop(file, "--sector-size", d.blockSize))
		return m.Start(), file
	}
	if d.io == "direct" {
		m.Dir = h.Ext4(64 * mib).Dir
	}
	return m.Start(), m.File("vol")
}

func (d medium) serve(h *rig.Rig, size int64) (p *rig.Pool, files []string) {
	var members []*rig.Stord
	for range 3 {
		m, file := d.newMember(h, size)
		members = append(members, m)
		files = append(files, file)
	}
	return h.Create("vol", size, members, "--block-size", d.blockSize).Serve(), files
}

// rot changes a sector in each MiB of a store, and syncs so that direct I/O sees it too.
func rot(m *rig.Stord, size int64) {
	m.Host.T.Helper()
	store := m.Store("vol")
	f, err := os.OpenFile(store.Path, os.O_WRONLY, 0)
	m.Host.Must(err)
	defer f.Close()
	for n := range size / mib {
		_, err := f.WriteAt(bytes.Repeat([]byte{0xbd}, sector), store.DataOffset+n*mib+n*37*sector)
		m.Host.Must(err)
	}
	m.Host.Must(f.Sync())
}

// compareStores reads nothing through the gateway, which would mend what it meets.
func (im *image) compareStores(members ...*rig.Stord) {
	im.pool.Host.T.Helper()
	for _, m := range members {
		im.pool.Host.Must(im.compareStore(m))
	}
}

func TestBadSectorsAreMendedAndNeverSpread(t *testing.T) {
	t.Parallel()
	for _, d := range media() {
		t.Run(d.String(), func(t *testing.T) {
			p, _ := d.serve(parallel(t), rotSize)
			im := newImage(p, rotSize)
			for id := 1; id <= 3; id++ {
				t.Log("a crash of the gateway, with bad sectors on member", id)
				rotAndKillGateway(im, id)
			}
			for id := 1; id <= 3; id++ {
				t.Log("a replacement, with bad sectors on member", id)
				rotAndReplace(im, d, id)
			}
		})
	}
}

// The gateway dies while its last writes are in doubt, so there one member is copied over the others.
func rotAndKillGateway(im *image, id int) {
	p := im.pool
	im.write(0, rotSize)
	rot(p.Members[id-1], rotSize)
	p.Gateway.Kill()
	p.Serve()
	im.compareStores(slices.Delete(slices.Clone(p.Members), id-1, id)...)
	s := p.Status()
	p.Host.T.Logf("the resync has mended %d blocks: %d, %d and %d bytes were copied",
		s.Member(id).MendedBlocks, s.Member(1).SyncedBytes, s.Member(2).SyncedBytes, s.Member(3).SyncedBytes)
	im.check()
	// Where nothing was in doubt, the damage stays until something reads that copy.
	p.Host.Run("rmr-nbd", "scrub", "vol", "--repair")
	im.compareStores(p.Members...)
}

// If the new member took the bad sectors, they would have the majority.
func rotAndReplace(im *image, d medium, id int) {
	p := im.pool
	im.write(0, rotSize)
	rot(p.Members[id-1], rotSize)
	replaced := (id+1)%3 + 1
	fresh, _ := d.newMember(p.Host, rotSize)
	p.Host.Run("rmr-nbd", "member", "replace", "vol", strconv.Itoa(replaced), fresh.Addr(), "--yes")
	p.AwaitState("healthy")
	p.Members[replaced-1].Stop()
	p.Members[replaced-1] = fresh
	im.compareStores(fresh)
	p.Host.Run("rmr-nbd", "scrub", "vol", "--repair")
	im.compareStores(p.Members...)
	im.check()
}

func TestStoresWithChecksumsAreThinAndRaw(t *testing.T) {
	t.Parallel()
	const size, far = 4 * gib, 3 * gib // The table alone would take 9 MiB.
	for _, d := range media() {
		t.Run(d.String(), func(t *testing.T) {
			h := parallel(t)
			p, files := d.serve(h, size)
			expectAtMost := func(after string, limit int64) {
				t.Helper()
				for _, file := range files {
					if used := h.Allocated(file); used > limit {
						t.Fatalf("after %s, %s takes %d KiB", after, file, used/kib)
					}
				}
			}
			expectAtMost("creation", 2*mib)

			c := p.Connect()
			data := random(4 * mib)
			h.Must(c.WriteFUA(data, far))
			if !d.device { // On a device, a scrub would read all the zeros.
				h.Expect(0, "no difference", "rmr-nbd", "scrub", "vol")
			}
			expectAtMost("a write", 6*mib)
			for _, m := range p.Members {
				store := m.Store("vol")
				if !store.Checksums || store.Format != 2 {
					t.Fatalf("the store has no checksums: %+v", store)
				}
				h.Must(difference(store.Path, readFile(h, store.Path, mib+far, len(data)), data))
			}

			h.Must(c.Trim(data, far))
			h.Must(c.Flush())
			expectAtMost("a trim", 2*mib)
		})
	}
}

func readFile(h *rig.Rig, path string, offset int64, n int) []byte {
	h.T.Helper()
	f, err := os.Open(path)
	h.Must(err)
	defer f.Close()
	p := make([]byte, n)
	_, err = f.ReadAt(p, offset)
	h.Must(err)
	return p
}

func expectEIO(c *rig.Client, h *rig.Rig, offset int64) {
	h.T.Helper()
	if err := c.Read(make([]byte, sumBlock), offset); !errors.Is(err, syscall.EIO) {
		h.T.Fatalf("a read of the bad block at %d got %v", offset, err)
	}
}

func TestOperatorSeesBadBlocks(t *testing.T) {
	h := parallel(t)
	p, im := serveThree(h, rotSize)
	im.write(0, rotSize)
	h.Expect(0, "checksums +yes", "rmr-nbd", "status", "vol")
	h.Expect(0, "checksums +yes", "rmr-stord", "inspect", p.Members[1].File("vol"))

	rot(p.Members[1], rotSize)
	h.Expect(0, "bad on member 2; repaired", "rmr-nbd", "scrub", "vol", "--repair")
	p.Await("member 2 has a failing disk", func(s rig.PoolStatus) bool {
		m := s.Member(2)
		return m.FailingDisk && m.BadBlocks == 16 && m.MendedBlocks == 16 && s.Member(1).BadBlocks == 0
	})
	h.Expect(0, `member 2: its disk is failing.*\n.*member 2: bad blocks: 16 found, 16 mended`, "rmr-nbd", "status", "vol")
	h.Expect(1, `problem +pool vol: member 2: its disk is failing`, "rmr-nbd", "doctor", "vol")
	h.Expect(0, `vol +yes +16 +16 +-`, "rmr-stord", "status", "--dir", p.Members[1].Dir)

	const lost = 2 * mib
	for _, m := range p.Members {
		spoil(m, "vol", random(sector), lost)
	}
	expectEIO(p.Connect(), h, lost)
	p.Await("it lists the block", func(s rig.PoolStatus) bool { return slices.Equal(s.BadOffsets, []int64{lost}) })
	h.Expect(0, `unreadable +4 KiB at offset 2097152`, "rmr-nbd", "status", "vol")
	h.Expect(1, `no member has a good copy of the blocks at offset 2097152`, "rmr-nbd", "doctor", "vol")
	h.Expect(0, `vol +yes +1 +0 +2097152`, "rmr-stord", "status", "--dir", p.Members[0].Dir)

	im.write(lost, sumBlock)
	p.Await("the block is good again", func(s rig.PoolStatus) bool { return len(s.BadOffsets) == 0 })
	im.checkCopies()
}

// The table of a new store describes zeros, so what a device held before is a bad block.
func TestAssumeZeroOnDevicesThatAreNot(t *testing.T) {
	t.Parallel()
	const size, leftover = 8 * mib, 6 * mib
	serve := func(h *rig.Rig, used int) (*rig.Pool, *image) {
		var members []*rig.Stord
		for i := range 3 {
			content := make([]byte, 4*size)
			if i < used {
				copy(content[mib+leftover:], bytes.Repeat([]byte("old!"), sumBlock/2))
			}
			file := h.Sparse(0)
			h.Must(os.WriteFile(file, content, 0o600))
			m := h.NewStord()
			m.Do("store", "add", "vol", h.Loop(file), "--assume-zero")
			members = append(members, m.Start())
		}
		p := h.Create("vol", size, members).Serve()
		return p, newImage(p, size)
	}

	t.Run("one member is zero", func(t *testing.T) {
		p, im := serve(parallel(t), 2)
		im.write(leftover, sector)
		im.check()
		p.AwaitState("healthy")
		p.Host.Run("rmr-nbd", "scrub", "vol", "--repair")
		im.checkCopies()
	})
	t.Run("none is", func(t *testing.T) {
		h := parallel(t)
		p, im := serve(h, 3)
		c := p.Connect()
		expectEIO(c, h, leftover)
		h.Must(c.Write(random(sector), leftover))
		expectEIO(c, h, leftover)
		im.write(leftover, sumBlock)
		h.Must(c.Trim(make([]byte, sumBlock), leftover+sumBlock))
		im.checkCopies()
		h.Expect(0, "no difference", "rmr-nbd", "scrub", "vol")
	})
}

func TestRelease1OpensOnlyStoresWithoutChecksums(t *testing.T) {
	h := parallel(t)
	old, _ := releases(t)
	h.Expect(2, "at least 1M", "rmr-stord", "serve", "--dir", h.Path("unused"), "--checksum-memory", "64K")
	h.Must(os.WriteFile(h.Path("plain.toml"), []byte("checksums = false\n"), 0o644))
	members := []*rig.Stord{
		h.NewStord("--checksums=false").Start(),
		h.NewStord("--config", h.Path("plain.toml")).Start(),
		h.NewStord("--config", h.Path("plain.toml"), "--checksums", "--checksum-memory", "1M").Start(),
	}
	h.Create("vol", 8*mib, members)
	h.With(old).Run("rmr-stord", "inspect", members[0].File("vol"))
	h.With(old).Run("rmr-stord", "inspect", members[1].File("vol"))
	h.With(old).Expect(1, "version|newer", "rmr-stord", "inspect", members[2].File("vol"))
}
