// Package nbd serves block devices over the Network Block Device protocol, and
// attaches them to Linux as /dev/nbdX so that they outlive the process. It
// knows nothing of what stands behind a [Device].
//
// Make a [Server], give it devices with [AddExport], and call [Server.Serve]
// for each listener or [Export.Attach] for a kernel device. [Export.Suspend] and
// [Export.Resume] carry live connections from one server to the next.
//
// One goroutine reads each connection. It submits all that has arrived under
// one [sched.Batch], and flushes that before it blocks. Replies are queued by
// [Command.Complete], and written by whichever goroutine flushes the batch that
// was passed to it. A second goroutine writes only when the socket is full, or
// under TLS.
package nbd
