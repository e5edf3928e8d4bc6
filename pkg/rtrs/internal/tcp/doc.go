// Package tcp carries frames over a TCP socket, with checksums, or encrypted if
// the handshake asks for it. It must know nothing of sessions, paths or keys:
// package transport is all that it sees of them.
//
// A connection has a reader, which runs on the connection's goroutine and puts
// each payload straight into its destination where it can, and a writer, which
// runs on whichever goroutine flushes. Neither holds a lock across a wait for
// the network.
package tcp
