package ibverbs

// #include "shim.h"
import "C"

import "bytes"

// terms are what each end tells the other in the private data of the request to
// connect and of its answer: termsTag, then a byte for each field. The connection
// manager pads them with zeros, so a field that an older peer lacks reads as 0.
type terms struct {
	// mtu is an ibv_mtu. Left to librdmacm, RoCE takes the client's MTU for both
	// ends, and large packets vanish if the server's is smaller. So we move the
	// queue pair through its states ourselves, with the smaller of the two.
	mtu C.int
	// relaxed is [Options.RelaxedOrdering].
	relaxed bool
}

const termsTag = "mtu"

func (t terms) encode() []byte {
	var relaxed byte
	if t.relaxed {
		relaxed = 1
	}
	return append([]byte(termsTag), byte(t.mtu), relaxed)
}

func parseTerms(private []byte) terms {
	rest, ok := bytes.CutPrefix(private, []byte(termsTag))
	if !ok {
		return terms{}
	}
	var fields [2]byte
	copy(fields[:], rest)
	return terms{mtu: C.int(fields[0]), relaxed: fields[1] == 1}
}
