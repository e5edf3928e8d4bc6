// Package nbdproto has the numbers of the NBD protocol, which the server in pkg/nbd and the
// client in nbdclient share. It has no code, and imports nothing.
package nbdproto

// The numbers with which messages start.
const (
	MagicGreeting    = 0x4e42444d41474943
	MagicOption      = 0x49484156454f5054
	MagicOptionReply = 0x0003e889045565a9
	MagicRequest     = 0x25609513
	MagicSimple      = 0x67446698
	MagicChunk       = 0x668e33ef
)

// Handshake flags, which are the same in both directions.
const (
	FlagFixedNewstyle = 1 << 0
	FlagNoZeroes      = 1 << 1
)

// Transmission flags.
const (
	FlagHasFlags  = 1 << 0
	FlagReadOnly  = 1 << 1
	FlagFlush     = 1 << 2
	FlagFUA       = 1 << 3
	FlagTrim      = 1 << 5
	FlagZeroes    = 1 << 6
	FlagDF        = 1 << 7
	FlagMultiConn = 1 << 8
	FlagFastZero  = 1 << 11
)

// Options of the handshake.
const (
	OptExportName = 1
	OptAbort      = 2
	OptList       = 3
	OptStartTLS   = 5
	OptInfo       = 6
	OptGo         = 7
	OptStructured = 8
	OptListMeta   = 9
	OptSetMeta    = 10
)

// Replies to options.
const (
	RepAck         = 1
	RepServer      = 2
	RepInfo        = 3
	RepMeta        = 4
	RepErrorBit    = 1 << 31
	RepUnsupported = RepErrorBit + 1
	RepPolicy      = RepErrorBit + 2
	RepInvalid     = RepErrorBit + 3
	RepTLSRequired = RepErrorBit + 5
	RepUnknown     = RepErrorBit + 6
	RepTooBig      = RepErrorBit + 9
)

// What a reply of the kind RepInfo tells.
const (
	InfoExport    = 0
	InfoName      = 1
	InfoBlockSize = 3
)

// Commands.
const (
	CmdRead   = 0
	CmdWrite  = 1
	CmdDisc   = 2
	CmdFlush  = 3
	CmdTrim   = 4
	CmdZero   = 6
	CmdStatus = 7
)

// Flags of a command.
const (
	CmdFlagFUA      = 1 << 0
	CmdFlagNoHole   = 1 << 1
	CmdFlagDF       = 1 << 2
	CmdFlagOne      = 1 << 3
	CmdFlagFastZero = 1 << 4
)

// The flag and the kinds of the chunks of a structured reply.
const (
	ChunkFlagDone = 1 << 0

	ChunkNone     = 0
	ChunkData     = 1
	ChunkHole     = 2
	ChunkStatus   = 5
	ChunkErrorBit = 1 << 15
	ChunkError    = ChunkErrorBit + 1
)

// Metadata contexts. A bitmap's name follows the prefix.
const (
	AllocationContext = "base:allocation"
	BitmapPrefix      = "qemu:dirty-bitmap:"
)

// The states of an extent, in those contexts.
const (
	StateHole  = 1 << 0
	StateZero  = 1 << 1
	StateDirty = 1 << 0
)
