//go:build integration

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// smallNode has a folder with that much space.
func smallNode(h *rig.Rig, space int64) *rig.Stord {
	s := h.NewStord()
	s.Dir = h.Tmpfs(space).Dir
	return s.Start()
}

// deviceNode has set a loop device aside for the pool vol.
func deviceNode(h *rig.Rig, device string) *rig.Stord {
	s := h.NewStord().Start()
	s.Do("store", "add", "vol", device, "--assume-zero")
	return s
}

func createLine(size string, nodes []*rig.Stord, flags ...string) []string {
	return slices.Concat([]string{"rmr-nbd", "create", "vol", "--size", size}, rig.MemberFlags(nodes...), flags)
}

func aPoolIsLargerThanTheFreeSpace(h *rig.Rig) {
	nodes := []*rig.Stord{smallNode(h, 77<<30), smallNode(h, 77<<30)}
	const figures = `: the pool needs up to 10 TiB more, and its file system has 7\d(\.\d)? GiB free`
	out := h.Expect(0, "created", createLine("10T", nodes)...)
	match(h, out.Stderr, `warning: pool vol: `+nodes[0].Addr()+figures)
	match(h, out.Stderr, `warning: pool vol: `+nodes[1].Addr()+figures)
	members := rig.MemberFlags(nodes...)
	h.Expect(0, `warning +pool vol: `+nodes[1].Addr()+figures, append([]string{"rmr-nbd", "doctor", "vol"}, members...)...)
	h.Run(append([]string{"rmr-nbd", "delete", "vol", "--yes"}, members...)...)

	// What a store has taken already is not needed again.
	tight, roomy := smallNode(h, 12*mib), nodes[0]
	p := &rig.Pool{Host: h, Name: "vol", Members: []*rig.Stord{tight, roomy}}
	lacks(h, h.Expect(0, "created", createLine("8M", p.Members)...).Stderr, "warning")
	p.Serve()
	for i := range int64(8) {
		write(p, i*mib, 'a')
	}
	lacks(h, h.Run("rmr-nbd", "doctor", "vol"), "warning")

	out = h.Expect(0, `warning: pool vol: `+tight.Addr()+`: the pool needs up to 5\d(\.\d)? MiB more`, "rmr-nbd", "grow", "vol", "--size", "64M")
	lacks(h, out.Stderr, roomy.Addr())
	added, replacement := smallNode(h, 32*mib), smallNode(h, 32*mib)
	out = h.Expect(0, `warning: pool vol: `+added.Addr(), "rmr-nbd", "member", "add", "vol", added.Addr())
	lacks(h, out.Stderr, tight.Addr())
	p.AwaitState("healthy")
	h.Expect(0, `warning: pool vol: `+replacement.Addr(), "rmr-nbd", "member", "replace", "vol", "1", replacement.Addr(), "--yes")
}

func aDeviceIsTooSmall(h *rig.Rig) {
	nodes := []*rig.Stord{deviceNode(h, h.Loop(h.Sparse(64*mib))), deviceNode(h, h.Loop(h.Sparse(32*mib)))}
	refusal := h.Expect(1, "member 2", createLine("10T", nodes)...).Stderr
	largest := match(h, refusal, `(?:at most|largest)\D*(\d+)`)[1]
	n, err := strconv.Atoi(largest)
	h.Must(err)
	h.Expect(1, largest, createLine(strconv.Itoa(n+mib), nodes)...)
	lacks(h, h.Expect(0, "created", createLine(largest, nodes)...).Stderr, "free")
}

func logicalSectorsOf4096Bytes(h *rig.Rig) {
	nodes := []*rig.Stord{h.NewStord().Start(), deviceNode(h, h.Loop(h.Sparse(32*mib), "--sector-size", "4096"))}
	h.Expect(1, "4096", createLine("8M", nodes, "--block-size", "512")...)
	out := h.Expect(0, "blocks of 4096 bytes, because "+nodes[1].Addr(), createLine("8M", nodes)...)
	lacks(h, out.Stderr, "warning")
	p := (&rig.Pool{Host: h, Name: "vol", Members: nodes}).Serve()
	h.Expect(0, "blocks of 4096", "rmr-nbd", "status", "vol")
	write(p, 0, 'a')
	verify(p, 0, 'a')
}

// A loop device's physical sectors are always its logical ones, so the daemon is
// shown another figure in a mount namespace of its own.
func physicalSectorsOf4096Bytes(h *rig.Rig) {
	dir := h.Ext4(32 * mib).Dir
	device := strings.TrimSpace(h.Run("findmnt", "--noheadings", "--output", "SOURCE", dir))
	h.Must(os.WriteFile(h.Path("figure"), []byte("4096\n"), 0o644))
	startNode := func(name string) string {
		daemon := h.Start("unshare", "--mount", "sh", "-c", `mount --bind figure "$0" && exec rmr-stord serve --dir "$1" --listen 127.0.0.1:0`,
			"/sys/block/"+filepath.Base(device)+"/queue/physical_block_size", filepath.Join(dir, name))
		return daemon.Await(`"address":"([^"]+)".*"listening"`)[1]
	}
	address := startNode("one")
	const warning = `warning: .*blocks of 512 bytes.*physical sectors of 4096.*--block-size 4096`

	h.Expect(0, warning, "rmr-nbd", "create", "small", "--size", "4M", "--member", address)
	lacks(h, h.Expect(0, "created", "rmr-nbd", "create", "large", "--size", "4M", "--block-size", "4096", "--member", address).Stderr, "warning")
	first := h.NewStord().Start().Addr()
	lacks(h, h.Expect(0, "created", "rmr-nbd", "create", "vol", "--size", "4M", "--member", first).Stderr, "warning")
	h.Run("rmr-nbd", "snapshot", "create", "vol", "one", "--member", first)
	h.Must(os.WriteFile(h.Path("nbd.toml"), []byte("[pool.vol]\nmember = ['"+first+"']\n"), 0o600))
	h.Expect(0, warning, "rmr-nbd", "clone", "vol@one", "early", "--member", address)
	h.Expect(0, warning, "rmr-nbd", "member", "add", "vol", address, "--member", first)

	// The pool has been warned.
	lacks(h, h.Expect(0, "is added", "rmr-nbd", "member", "add", "vol", startNode("two")).Stderr, "sectors")
	lacks(h, h.Expect(0, "cloned", "rmr-nbd", "clone", "vol@one", "late").Stderr, "sectors")
}
