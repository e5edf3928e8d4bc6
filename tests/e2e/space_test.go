//go:build integration

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// stordsOn starts a daemon on each of three new volumes.
func stordsOn(h *rig.Rig, mount func() *rig.Volume) (volumes []*rig.Volume, members []*rig.Stord) {
	for range 3 {
		v, m := mount(), h.NewStord()
		m.Dir = v.Dir
		volumes = append(volumes, v)
		members = append(members, m.Start())
	}
	return volumes, members
}

func wantNoSpace(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("%s got %v, want ENOSPC", what, err)
	}
}

func TestAFullDiskCostsOnlyTheWritesThatNeedSpace(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			h := parallel(t)
			volumes, members := stordsOn(h, func() *rig.Volume { return h.Small(fsType) })
			p := h.Create("vol", 32*mib, members).Serve()
			im, c := newImage(p, 32*mib), p.Connect()
			im.write(0, 16*mib)
			view := p.Status().View

			// The pool cannot do without both of these, and the third takes each write at first.
			frees := []func(){volumes[0].Fill(), volumes[1].Fill()}
			for i := range int64(5) {
				wantNoSpace(t, "a write to a hole", c.Write(random(mib), (20+2*i)*mib))
				im.check()
			}
			if s := p.Status(); s.View != view {
				t.Errorf("refused writes have changed the view from %s to %s", view, s.View)
			}

			frees = append(frees, volumes[2].Fill())
			wantNoSpace(t, "a durable write to a hole", c.WriteFUA(random(mib), 30*mib))
			overwrite := func() {
				t.Helper()
				fresh := random(mib)
				if fsType == "btrfs" {
					wantNoSpace(t, "an overwrite", c.Write(fresh, 0))
					wantNoSpace(t, "a durable overwrite", c.WriteFUA(fresh, 0))
				} else {
					h.Must(c.WriteFUA(fresh, 0))
					copy(im.data, fresh)
				}
				h.Must(c.Flush())
				im.check()
			}
			overwrite()
			p.Await("each member is normal and says that it is full", func(s rig.PoolStatus) bool {
				full := 0
				for _, m := range s.Members {
					if m.State == "normal" && strings.Contains(m.Reason, "space") {
						full++
					}
				}
				return full == 3
			})
			if problem := members[0].Store("vol").Problem; !strings.Contains(problem, "space") {
				t.Errorf("the daemon's own status says %q", problem)
			}

			// Stopping settles the members, and starting takes grants, joins and installs.
			p.Gateway.Stop()
			members[2].Stop()
			members[2].Start()
			c = p.Serve().Connect()
			overwrite()

			for _, free := range frees {
				free()
			}
			p.Await("no member is full", func(s rig.PoolStatus) bool {
				return s.Member(1).Reason+s.Member(2).Reason+s.Member(3).Reason == ""
			})
			h.Eventually("a write finds room", func() bool { return c.Write(im.data[:4*kib], 0) == nil })
			im.write(12*mib, 12*mib)
			im.checkCopies()
		})
	}
}

func TestZeroingTakesNoSpaceWhereNoHoleCanBePunched(t *testing.T) {
	const size = 128 * mib
	h := parallel(t)
	_, members := stordsOn(h, h.Ramfs)
	p := h.Create("vol", size, members).Serve()
	c := p.Connect()
	data := random(mib)
	h.Must(c.Write(data, 8*mib))
	// Reading a hole of ramfs fills it, so the test reads only what has been written.
	check := func(after string, want []byte) {
		t.Helper()
		for i, m := range members {
			if n := h.Allocated(m.File("vol")); n > 2*mib {
				t.Fatalf("after %s, member %d takes %d KiB", after, i+1, n/kib)
			}
			h.Must(difference(fmt.Sprint("after ", after, ", member ", i+1), peek(m, 8*mib, mib), want))
		}
	}

	h.Run("qemu-io", "-f", "raw", "-c", "discard 0 128M", p.URI())
	check("a trim", data)
	h.Expect(1, "not supported", "qemu-io", "-f", "raw", "-c", "write -z -u -n 0 128M", p.URI())
	check("a refused fast zero", data)

	members[2].Kill()
	h.Run("qemu-io", "-f", "raw", "-c", "write -z -u 0 128M", p.URI())
	members[2].Start()
	p.AwaitMember(3, "normal")
	check("a zeroing and a resync", make([]byte, mib))
}

// peek reads a part of a store's data.
func peek(m *rig.Stord, offset, n int) []byte {
	skip := fmt.Sprint("skip=", m.Store("vol").DataOffset+int64(offset))
	return []byte(m.Host.Run("dd", "if="+m.File("vol"), "iflag=skip_bytes", skip, fmt.Sprint("bs=", n), "count=1"))
}
