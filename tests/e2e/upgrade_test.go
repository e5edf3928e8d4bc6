//go:build integration

package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/rig"
)

// An upgrade skips holes, and saves its progress after each GiB that it has gone through.
// So the pool has a marker every few MiB, behind a checked image and a scratch area.
const (
	gib          = 1 << 30
	upgradeSize  = 128 * mib
	upgradeImage = 4 * mib
	markersFrom  = upgradeImage + mib
	markerStride = 4 * mib
)

// oldPool is a pool that release 1 has made and filled, and that today's daemons serve.
type oldPool struct {
	*rig.Pool
	machines []*machine
	image    *image
	marker   []byte
	size     int64
}

func newOldPool(t *testing.T, size int64) *oldPool {
	old, today := releases(t)
	h := parallel(t).With(old)
	p := &oldPool{marker: random(sumBlock), size: size}
	var members []*rig.Stord
	for range 3 {
		m := &machine{Stord: h.Host().NewStord(), volume: h.Ext4(128 * mib)}
		m.Dir = m.volume.Dir
		p.machines = append(p.machines, m)
		members = append(members, m.Start())
	}
	p.Pool = h.Create("vol", size, members).Serve()
	c := p.Connect()
	for at := int64(markersFrom); at < p.size; at += markerStride {
		h.Must(c.Write(p.marker, at))
	}
	c.Close()
	p.image = newImage(p.Pool, upgradeImage)
	p.image.write(0, upgradeImage)
	stopAll(p.Pool)

	for _, m := range members {
		m.Host = m.Host.With(today)
		m.Start()
	}
	p.Host = h.With(today)
	p.Serve()
	return p
}

// verify demands the data, no false alarm, and checksums that overrule a majority at both ends of the pool.
func (p *oldPool) verify() {
	h := p.Host
	h.T.Helper()
	h.Expect(0, "no difference", "rmr-nbd", "scrub", "vol")
	s := p.AwaitState("healthy")
	for _, m := range s.Members {
		if !s.Checksums || m.BadBlocks > 0 {
			h.T.Fatalf("checksums: %v; member %d has %d bad blocks", s.Checksums, m.ID, m.BadBlocks)
		}
	}

	lastMarker := markersFrom + (p.size-markersFrom)/markerStride*markerStride
	damage := random(sector)
	for _, m := range p.Members[:2] {
		for _, at := range []int64{0, markersFrom, lastMarker} {
			spoil(m, "vol", damage, at)
		}
	}
	c := p.Connect()
	got := make([]byte, upgradeImage)
	for range p.Members { // Reads take turns among the members.
		h.Must(c.Read(got, 0))
		h.Must(difference("the pool", got, p.image.data))
	}
	h.Run("rmr-nbd", "scrub", "vol", "--repair")
	for at := int64(markersFrom); at < p.size; at += markerStride {
		h.Must(c.Read(got[:sumBlock], at))
		h.Must(difference("a marker", got[:sumBlock], p.marker))
	}
	for _, m := range p.Members {
		h.Must(difference(m.File("vol"), readFile(h, m.File("vol"), mib, upgradeImage), p.image.data))
	}
}

func TestUpgradeUnderLoad(t *testing.T) {
	p := newOldPool(t, upgradeSize)
	old, _ := releases(t)
	l := startLoad(p.image, upgradeImage)
	p.Host.Expect(1, "give --yes", "rmr-nbd", "upgrade", "vol")
	p.Host.With(old).Run("rmr-stord", "inspect", p.Members[0].File("vol"))

	p.Host.Expect(0, "upgraded; every member has checksums", "rmr-nbd", "upgrade", "vol", "--yes")
	l.stop()
	p.Host.Expect(0, "nothing to do", "rmr-nbd", "upgrade", "vol")
	p.Host.With(old).Expect(1, "version|newer", "rmr-stord", "inspect", p.Members[0].File("vol"))
	p.verify()
}

// runUpgradeUntil starts an upgrade, and freezes the gateway once that has come so far.
// It speaks to the gateway itself, since the command shows its progress too rarely.
func (p *oldPool) runUpgradeUntil(t *testing.T, offset int64) {
	sockets, err := filepath.Glob(p.Host.Path("nbd-vol*"))
	if err != nil || len(sockets) != 1 {
		t.Fatalf("control sockets: %v, %v", sockets, err)
	}
	frozen := make(chan struct{})
	daemon := p.Gateway
	ended := later(func() error {
		waiting := true
		_, err := gateway.Upgrade.Call(t.Context(), control.Socket{Path: sockets[0]}, control.None{}, func(done, _ int64) {
			if waiting && done >= offset {
				waiting = false
				daemon.Freeze()
				close(frozen)
			}
		})
		return err
	})
	select {
	case <-frozen:
	case err := <-ended:
		p.Host.Must(err)
		t.Log("the upgrade has finished before it could be stopped")
		daemon.Freeze()
	}
}

// stopOnceGrown freezes the first member as its file grows to hold the table. It spins,
// since the new superblock follows within milliseconds.
func (p *oldPool) stopOnceGrown(*testing.T) {
	size := func() int64 {
		info, err := os.Stat(p.Members[0].File("vol"))
		p.Host.Must(err)
		return info.Size()
	}
	before := size()
	command := p.Host.Start("rmr-nbd", "upgrade", "vol", "--yes")
	for size() == before && command.Running() {
		continue
	}
	p.Members[0].Freeze()
	p.Gateway.Freeze()
}

func (p *oldPool) stopOnceFormatted(*testing.T) {
	p.Host.Start("rmr-nbd", "upgrade", "vol", "--yes")
	p.Members[0].Await("the store has format 2")
	p.Gateway.Freeze()
}

func (p *oldPool) stopOnceFinished(*testing.T) {
	p.Host.Run("rmr-nbd", "upgrade", "vol", "--yes")
	p.Gateway.Freeze()
}

// scribble writes to the scratch area until the gateway dies, so that a cut leaves stale checksums.
func (p *oldPool) scribble() {
	c := p.Connect()
	later(func() error {
		for n := 0; ; n++ {
			if err := c.Write(bytes.Repeat([]byte{byte(n)}, 3*sector), int64(upgradeImage+n%200*5*kib)); err != nil {
				return err
			}
		}
	})
}

// upgradeStep is a moment of an upgrade. reach leaves the gateway frozen there.
type upgradeStep struct {
	name  string
	size  int64
	reach func(*oldPool, *testing.T)
}

func TestPowerCutDuringUpgrade(t *testing.T) {
	t.Parallel()
	steps := []upgradeStep{
		{"making room", upgradeSize, (*oldPool).stopOnceGrown},
		{"with the new format", upgradeSize, (*oldPool).stopOnceFormatted},
		{"summing", upgradeSize, func(p *oldPool, t *testing.T) { p.runUpgradeUntil(t, 16*mib) }},
		{"at the end", upgradeSize, (*oldPool).stopOnceFinished},
	}
	if os.Getenv("RMR_SOAK") == "1" {
		steps = append(steps, upgradeStep{"after a checkpoint", gib + 128*mib, func(p *oldPool, t *testing.T) { p.runUpgradeUntil(t, gib+16*mib) }})
	}
	for _, step := range steps {
		t.Run(step.name+", one member", func(t *testing.T) {
			p := newOldPool(t, step.size)
			l := startLoad(p.image, upgradeImage)
			step.reach(p, t)
			p.machines[0].cutPower()
			p.Gateway.Thaw()
			l.advance()
			p.machines[0].boot()
			p.finishUpgrade()
			l.stop()
			p.verify()
		})
		t.Run(step.name+", everywhere", func(t *testing.T) {
			p := newOldPool(t, step.size)
			p.scribble()
			step.reach(p, t)
			p.Gateway.Kill()
			for _, m := range p.machines {
				m.cutPower()
			}
			for _, m := range p.machines {
				m.boot()
			}
			p.Launch()
			p.finishUpgrade()
			p.verify()
		})
	}
}

func (p *oldPool) finishUpgrade() {
	p.Host.T.Helper()
	store := p.Members[0].Store("vol")
	p.AwaitState("healthy")
	got := p.Host.Expect(0, "every member has checksums", "rmr-nbd", "upgrade", "vol", "--yes")
	p.Host.T.Logf("the cut left member 1 with format %d, checksums %v; then:\n%s%s", store.Format, store.Checksums, got.Stderr, got.Stdout)
}

func TestUpgradeNamesEveryObstacleFirst(t *testing.T) {
	const size = 8 * gib
	old, today := releases(t)
	h := parallel(t).With(old)
	members := h.Stords(3)
	members[2].Do("store", "add", "vol", h.Loop(h.Sparse(size+4*mib)))
	p := h.Create("vol", size, members).Serve()
	for _, m := range []*rig.Stord{members[0], members[2]} {
		m.Stop()
		m.Host = m.Host.With(today)
		m.Start()
		p.AwaitState("healthy")
	}
	h = h.With(today)
	h.Expect(1, `its gateway \(pid \d+\) is too old for checksums; restart it`, "rmr-nbd", "upgrade", "vol", "--yes")

	p.Gateway.Stop()
	p.Host = h
	p.Serve()
	h.Expect(1, `(?s)member 2 .*too old.*member 3 .*its device has`, "rmr-nbd", "upgrade", "vol", "--yes")
	for _, m := range members {
		h.With(old).Expect(0, "format version +1", "rmr-stord", "inspect", m.Store("vol").Path)
	}
}
