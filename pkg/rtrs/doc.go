// Package rtrs carries requests and their replies between a client and a
// server, over RDMA, TCP or an in-memory network. It knows nothing of what the
// requests mean.
//
// An [Endpoint] holds a process's keys and payload memory. A [Session] joins it
// to one [Server] by one or more paths. Each request in flight holds one of the
// session's permits, which is the right to one of the server's buffers. When a
// path breaks or falls silent its requests move to another, and the server's
// handler still sees each at most once. When the last path goes, every request
// fails, and the session starts afresh once a path is back.
//
// This package is the session core. The transports are internal/tcp,
// internal/rdma and internal/mem, behind the interface in internal/transport.
// The core and the in-memory transport reach time and concurrency only through
// a [sched.Runtime], so that a simulator can replay them.
package rtrs
