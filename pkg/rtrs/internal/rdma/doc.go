// Package rdma carries frames over a reliable queue pair. It must know nothing
// of sessions, paths or keys: package transport is all that it sees of them.
//
// The handshake and heartbeats go by sends. A request or a reply is one RDMA
// write: a head of fixed size and then the data, with its slot as immediate.
//
//	requests  land in the server's buffer for their slot, where the handler uses them
//	replies   land one after another in a ring at the client, which copies them out at
//	          once and tells the server, in each head, how far it has come
//
// So a client's memory does not grow with the queue depth. Data is sent from
// where it lies if that is registered: the arena, or the connection's own
// buffer. Anything else is first copied into a bounce ring, as every head is.
//
// Each accepted connection has a protection domain to itself. Dialled ones share
// theirs, for the arena's sake, and ibverbs keeps each reply ring to its own peer.
//
// The devices may store writes in any order (relaxed ordering), but a completion
// follows all the data before it. That is enough here: nobody reads a frame before
// its completion, and its place is written again only after a reply or a credit
// has said that it was read. probe.go has the one write without a completion.
package rdma
