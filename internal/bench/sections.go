package main

var sections = []section{
	{"table", "Three copies on a disk and on tmpfs, with a key and without, against qemu's quorum", table},
	{"against", "This build against an older one, in alternating rounds", against},
	{"direct", "Direct I/O on a real file system, against qemu's quorum", direct},
	{"large", "Random writes over 1 TiB, warm and cold", large},
	{"sums", "The cost of checksums, against a pool of format 1", sums},
	{"snapshots", "The cost of snapshots, against a pool without, and against a qcow2 overlay", snapshots},
	{"snappause", "The pause when a snapshot of 1 TiB is taken under load", snapshotPause},
	{"snapstart", "Start time and memory with 100 snapshots of 1 TiB", snapshotStart},
	{"resync", "Resync alone, and beside a client", resync},
	{"dirty", "Random writes at the start of a resync in which all is dirty", dirty},
	{"join", "The pause when a member joins a 1 TiB pool", join},
	{"slow", "One member that is delayed, or that stops and goes", slow},
	{"crash", "The time with one copy after everything has crashed", crash},
	{"alloc", "Allocations under load", alloc},
	{"idle", "CPU use when idle", idle},
	{"scale", "Ten times the size, the pools or the clients", scale},
	{"cores", "What is serial for a whole pool, in daemons that are told of 16 CPUs", cores},
	{"start", "Start time and memory for a 64 TiB pool on tmpfs", start},
	{"restart", "The stall under /dev/nbdX when the gateway is restarted or killed, in an emulated guest", restart},
	{"rdma", "/dev/nbdX over Soft-RoCE in an emulated guest, against md RAID1 over NVMe-oF", rdma},
}
