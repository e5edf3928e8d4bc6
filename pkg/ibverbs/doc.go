// Package ibverbs gives Go programs reliable RDMA connections over InfiniBand
// and RoCE, and finds RDMA devices. It knows nothing of what is sent.
//
// It loads libibverbs and librdmacm when they are first needed, so a program
// builds without their headers and starts without the libraries. Without them,
// or without cgo, every way to a connection returns an error that says so.
//
// A client calls [Resolve], [Conn.Open] and [Conn.Connect]; a server [Listen],
// [Listener.Next], [Conn.Open] and [Conn.Accept]. Both post their first receives
// before the last step. Waiting parks a goroutine, not a thread.
//
// A connection ends at once when its port goes down, or when its device fails or
// is removed. When the device is back, listeners and new connections use it
// again. To that end, loading sets RDMAV_ALLOW_DISASSOC_DESTROY for libibverbs.
// For the same reason a program that links this package keeps glibc's malloc to
// one heap, unless MALLOC_ARENA_MAX is set. Go's own memory is not affected.
//
// Memory given to a connection must come from mmap, not from Go's heap, and stay
// mapped until [Conn.Close] has returned.
package ibverbs
