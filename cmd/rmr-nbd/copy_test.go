//go:build integration

package main

import (
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	wrongBase = "does not hold the older snapshot.*nothing was written"
	// sampleBytes bounds what a small increment reads to check its target.
	sampleBytes = 768 * kib
)

// changeForADay rewrites data, fills a hole, zeroes data, and writes a few odd bytes.
func changeForADay(o *origin, day int64) {
	o.scribble(day*mib, 2*mib)
	o.scribble((100+8*day)*mib, 2*mib)
	o.put(200*mib+day*256*kib, make([]byte, 256*kib))
	o.scribble(9*mib+day*100_001, 700)
}

// dirtyGrains asks nbdinfo for the offsets of the grains that have changed.
func dirtyGrains(h *rig.Rig, uri, since string) (grains []int64) {
	type extent struct{ Offset, Length, Type int64 }
	for _, e := range rig.JSON[[]extent](h, "nbdinfo", "--json", "--map=qemu:dirty-bitmap:"+since, uri) {
		for at := e.Offset; e.Type == 1 && at < e.Offset+e.Length; at += grain {
			grains = append(grains, at)
		}
	}
	return grains
}

func backupsToARawFileAndAQcow2Chain(h *rig.Rig) {
	o := newOrigin(h, 2)
	raw := h.Path("vol.img")
	day := func(n int64) string { return fmt.Sprintf("day%d", n) }
	layer := func(n int64) string { return h.Path(day(n) + ".qcow2") }
	toLayer := func(n int64, flags ...string) {
		withServer(h, func(uri string) {
			h.Run(append([]string{"rmr-nbd", "copy", "vol@" + day(n), uri}, flags...)...)
		}, "qemu-nbd", "--format", "qcow2", layer(n))
	}
	requireBackups := func(n int64) {
		requireEqual(h, o.model, o.snapshotURI(day(n)))
		requireEqual(h, o.snapshotURI(day(n)), raw)
		requireEqual(h, o.snapshotURI(day(n)), layer(n))
	}

	o.snapshot(day(0))
	h.Run("rmr-nbd", "copy", "vol@day0", raw)
	h.Run("qemu-img", "create", "-f", "qcow2", layer(0), strconv.Itoa(originSize))
	toLayer(0)
	requireBackups(0)
	requireAtMost(h, "the raw file", h.Allocated(raw), 17*mib)
	requireAtMost(h, "the first layer", h.Allocated(layer(0)), 17*mib)

	for n := int64(1); n <= 5; n++ {
		changeForADay(o, n)
		changed := o.snapshot(day(n))
		changedBytes := int64(len(changed)) * grain
		dirty := dirtyGrains(h, o.snapshotURI(day(n)), day(n-1))
		for _, at := range changed {
			if !slices.Contains(dirty, at) {
				h.T.Fatalf("day %d: the bitmap lacks the grain at %d", n, at)
			}
		}
		// What was copied ahead of a sequential writer counts as changed too.
		dirtyBytes := int64(len(dirty)) * grain
		requireAtMost(h, "the bitmap", dirtyBytes, changedBytes+changedBytes/8)
		_, before := traffic(o.Pool)
		h.Run("rmr-nbd", "copy", "vol@"+day(n), raw, "--since", day(n-1), "--yes")
		_, between := traffic(o.Pool)
		h.Run("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", layer(n-1), layer(n))
		toLayer(n, "--since", day(n-1), "--yes")
		_, after := traffic(o.Pool)
		requireBackups(n)
		requireAtMost(h, "read for the raw file", between-before, dirtyBytes+sampleBytes)
		requireAtMost(h, "read for the layer", after-between, dirtyBytes+sampleBytes)
		requireAtMost(h, "the layer", h.Allocated(layer(n)), changedBytes+512*kib)
	}
	requireEqual(h, o.snapshotURI("day2"), layer(2))

	// A layer that has missed a day is refused, and so is a file that was changed in one byte.
	changeForADay(o, 6)
	o.snapshot("day6")
	withServer(h, func(uri string) {
		h.Expect(1, wrongBase, "rmr-nbd", "copy", "vol@day6", uri, "--since", "day5", "--yes")
	}, "qemu-nbd", "--format", "qcow2", layer(4))
	requireEqual(h, o.snapshotURI("day4"), layer(4))
	patch(h, raw, 150*mib+12345, []byte{1})
	h.Expect(1, wrongBase, "rmr-nbd", "copy", "vol@day6", raw, "--since", "day5", "--yes")
	patch(h, raw, 150*mib+12345, []byte{0})

	// A qcow2 file is not taken for a raw one.
	h.Expect(1, "qcow2 image.*qemu-nbd", "rmr-nbd", "copy", "vol@day6", layer(5), "--yes")
	h.Expect(1, "qcow2 image.*qemu-nbd --read-only", "rmr-nbd", "copy", layer(5), "vol", "--yes")

	restore := func(name, source string) {
		p := h.Create(name, originSize, o.Members)
		h.Run(append([]string{"rmr-nbd", "copy", source, name}, rig.MemberFlags(p.Members...)...)...)
		requireEqual(h, o.snapshotURI("day5"), p.Serve().URI())
		for _, m := range p.Members {
			requireAtMost(h, "the store of "+name, h.Allocated(m.File(name)), 27*mib)
		}
	}
	// A file without holes gives a thin pool too.
	h.Run("fallocate", "--offset", "20MiB", "--length", "32MiB", raw)
	patch(h, raw, 20*mib, make([]byte, 32*mib))
	restore("from-raw", raw)
	withServer(h, func(uri string) { restore("from-chain", uri) }, "qemu-nbd", "--read-only", "--format", "qcow2", layer(5))
}

func aSecondSite(h *rig.Rig) {
	o := newOrigin(h, 1)
	site := h.Host()
	replica := site.Create("vol", originSize, site.Stords(1)).Serve()
	since := func(uri, newer, older string) []string {
		return []string{"rmr-nbd", "copy", "vol@" + newer, uri, "--since", older, "--yes"}
	}
	o.snapshot("one")
	changeForADay(o, 1)
	o.scribble(32*mib, 12*mib)
	changedBytes := int64(len(o.snapshot("two"))) * grain
	o.scribble(36*mib+48*kib, 4*kib)
	o.snapshot("three")
	changeForADay(o, 2)
	o.snapshot("four")

	h.Expect(1, wrongBase, since(replica.URI(), "two", "one")...)
	h.Run("rmr-nbd", "copy", "vol@one", replica.URI())
	requireEqual(h, o.snapshotURI("one"), replica.URI())
	h.Expect(1, wrongBase, since(replica.URI(), "three", "two")...)

	for i, signal := range []unix.Signal{unix.SIGINT, unix.SIGKILL} {
		uri, stalled := stallAfter(h, replica.Socket(), int64(i+1)*4*mib)
		command := h.Start(since(uri, "two", "one")...)
		awaitClosed(h, "a part is copied", stalled)
		command.Signal(signal)
		if signal == unix.SIGINT {
			command.Expect(1, "interrupted; the copy is not whole, so run the command again")
		}
		command.Wait()
	}
	compareImages(h, 1, o.snapshotURI("one"), replica.URI())
	compareImages(h, 1, o.snapshotURI("two"), replica.URI())
	h.Expect(1, wrongBase, since(replica.URI(), "three", "two")...)

	before, _ := traffic(replica)
	h.Run(since(replica.URI(), "two", "one")...)
	after, _ := traffic(replica)
	requireEqual(h, o.snapshotURI("two"), replica.URI())
	requireAtMost(h, "written at the second site", after-before, changedBytes+changedBytes/20)
	requireAtMost(h, "the second site's store", site.Allocated(replica.Members[0].File("vol")), 31*mib)

	// It lacks only the one block of a snapshot that was left out.
	h.Expect(1, wrongBase, since(replica.URI(), "four", "three")...)
	h.Run(since(replica.URI(), "four", "two")...)
	requireEqual(h, o.model, replica.URI())
	h.Expect(1, wrongBase, since(replica.URI(), "two", "one")...)

	// A write of its own, in the middle of data, takes a whole comparison to find.
	o.snapshot("five")
	write(replica, 38*mib, 'x')
	h.Expect(1, wrongBase, append(since(replica.URI(), "five", "four"), "--compare-all")...)
}

func copiesWithBlockDevices(h *rig.Rig) {
	o := newOrigin(h, 1)
	o.snapshot("one")
	changeForADay(o, 1)
	o.snapshot("two")

	backing := h.Sparse(originSize)
	patch(h, backing, 50*mib, []byte("in a hole of the snapshot"))
	device := h.Loop(backing, "--sector-size", "4096")
	h.Expect(1, "this overwrites "+device, "rmr-nbd", "copy", "vol@one", device)
	h.Run("rmr-nbd", "copy", "vol@one", device, "--yes")
	h.Run("rmr-nbd", "copy", "vol@two", device, "--since", "one", "--yes")
	requireEqual(h, o.model, backing)
	requireAtMost(h, "the device", h.Allocated(backing), 19*mib)

	// An import overwrites all that the pool has in the device's range.
	o.scribble(60*mib, 8*mib)
	question := startDialogue(h, "rmr-nbd", "copy", device, "vol")
	question.awaitQuestion()
	h.Expect(1, "", "nbdinfo", o.URI())
	question.agree()
	question.Expect(0, "8.2 MiB zeroed")
	requireEqual(h, backing, o.URI())

	small := h.Sparse(originSize - 4096)
	h.Expect(1, "the target has 268431360 bytes, and needs 268435456", "rmr-nbd", "copy", "vol@one", h.Loop(small), "--yes")
	requireAtMost(h, "a device that is too small", h.Allocated(small), 0)

	mounted := match(h, h.Run("findmnt", "--noheadings", "--output", "SOURCE", h.Small("ext4").Dir), `/dev/\S+`)[0]
	h.Expect(1, "in use.*mounted", "rmr-nbd", "copy", "vol@one", mounted, "--yes")
	h.Expect(1, "in use.*mounted", "rmr-nbd", "copy", mounted, "vol", "--yes")
	withServer(h, func(string) {
		h.Expect(1, "in use.*locked", "rmr-nbd", "copy", "vol@one", small, "--yes")
	}, "qemu-nbd", "--format", "raw", small)
}

func copiesWithPlainNBDServers(h *rig.Rig) {
	o := newOrigin(h, 1)
	o.snapshot("one")
	image := h.Sparse(originSize)
	patch(h, image, 50*mib, []byte("in a hole of the snapshot"))

	// This server cannot zero, and takes only short requests of whole blocks.
	withServer(h, func(uri string) {
		h.Run("rmr-nbd", "copy", "vol@one", uri, "--yes")
	}, "nbdkit", "--filter=nozero", "--filter=blocksize-policy", "file", image,
		"blocksize-minimum=4096", "blocksize-maximum=64K", "blocksize-error-policy=error")
	requireEqual(h, o.model, image)

	// This one has no structured replies, and so cannot tell its holes.
	o.scribble(60*mib, mib)
	withServer(h, func(uri string) {
		h.Expect(0, "16 MiB written, 1 MiB zeroed", "rmr-nbd", "copy", uri, "vol", "--yes")
	}, "nbdkit", "--no-sr", "file", image)
	requireEqual(h, image, o.URI())

	withServer(h, func(uri string) {
		h.Expect(1, "write the target at offset .*no space left.*not whole", "rmr-nbd", "copy", "vol@one", uri, "--yes")
	}, "nbdkit", "--filter=error", "memory", strconv.Itoa(originSize), "error-pwrite=ENOSPC", "error-pwrite-rate=1")

	// A new file that does not fit is removed.
	file := h.Tmpfs(4*mib).Dir + "/vol.img"
	h.Expect(1, "no space left.*not whole", "rmr-nbd", "copy", "vol@one", file)
	h.Run("test", "!", "-e", file)
}
