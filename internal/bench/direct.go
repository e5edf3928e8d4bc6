package main

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

var directIO = []string{"--io", "direct"}

// directServer stands in for nbdkit, whose file plugin has no direct I/O.
func directServer(file, ip, port string) []string {
	return []string{"qemu-nbd", "--persistent", "--format=raw", "--cache=none", "--aio=native", "--bind", ip, "--port", port, file}
}

func (b *bench) realDisk() string {
	var fs unix.Statfs_t
	if err := unix.Statfs(b.disk, &fs); err != nil || fs.Type == unix.TMPFS_MAGIC {
		b.Fatalf("%s is not on a real file system; name another folder with -disk", b.disk)
	}
	return b.disk
}

func direct(b *bench) {
	disk, shape := b.realDisk(), setup{size: b.size, stord: directIO}
	ours, peer := b.newPool("rmr", b.host(disk), shape).fill(), b.newQuorum(disk, directServer).fill()
	systems := slices.Concat([]*system{ours}, b.older(disk, shape), []*system{peer})

	rows := b.rowsWithTarget(1, write32, flushing)
	all := b.compare(rows, systems...)
	all.printRatios(rows, peer, systems...)
	all.printCosts(rows, systems...)
	fmt.Printf("\nAll stores share the file system of %s. The peer's legs are qemu-nbd --cache=none --aio=native.\n", disk)
}
