// Package transport is the whole contract between the session core (package
// rtrs) and a transport (packages tcp, rdma and mem): the connection interface
// and the frames that it carries. It must know nothing of sessions, paths or
// keys, and nothing of any one transport.
//
// A connection lives on one goroutine, which calls in this order:
//
//	WriteMsg, ReadMsg   the handshake: versions, then proof of the key
//	Prepare             only after the peer is authenticated
//	Start               with what the peer's Prepare returned
//	Run                 until the connection fails or is aborted
//	Release             always, once, however far it got
//
// Three rules keep late and repeated frames harmless:
//
//  1. Landing buffers belong to one connection. A peer can reach nothing else,
//     and nothing at all once Release has returned.
//  2. A client has one request at a time on a slot, and sends it at most once on
//     each connection. It sends it again, elsewhere, only after Release.
//  3. Requests on a slot are numbered, and the server drops the old ones.
//
// So a late copy can only land in its own dead connection's buffer for a slot,
// whose earlier contents the client has already been answered for.
package transport
