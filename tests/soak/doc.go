// Package soak runs everything together for a long time: a database on a pool with checksums, scheduled
// snapshots and a standby, while members, paths and gateways fail and sectors rot. scripts/soak runs it
// on the host over TCP, and in the guest over RDMA.
package soak
