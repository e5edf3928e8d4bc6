package wire

import "bytes"

// handOverMark starts the one relayed command that is not the user's own.
const handOverMark = "\x00RMR hand-over\x00"

// HandOver returns the command that asks a pool's holder to leave it to a successor.
func HandOver(successor uint64) []byte { return le.AppendUint64([]byte(handOverMark), successor) }

// ParseHandOver is the inverse of HandOver. Later releases may add to the command.
func ParseHandOver(command []byte) (successor uint64, ok bool) {
	rest, ok := bytes.CutPrefix(command, []byte(handOverMark))
	if !ok || len(rest) < 8 {
		return 0, false
	}
	successor = le.Uint64(rest)
	return successor, successor != 0
}
