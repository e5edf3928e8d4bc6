package rtrs

// A read-only key is derived one way from a full key, so a server that has the full key
// knows it too. In the handshake it is a key like any other. What it may do follows from
// which of the server's keys it matches, and never from what the client says.
//
// A client accepts only a key that it has offered, and never offers both kinds. So the
// holder of a read-only key cannot pose as a server to the holder of a full one.

import (
	"errors"
	"fmt"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

const (
	readOnlyPrefix = "rtrs-read-only-key-1:"
	// knowsReadOnlyKeys is the value of a refusal for authentication. Release 1 sends 0.
	knowsReadOnlyKeys = 1
)

// ErrReadOnlyKey means that something needs the full key.
var ErrReadOnlyKey = errors.New("the key is read-only")

// GenerateReadOnlyKey writes the read-only key of each key in full to a new file that
// only its owner can read. A server admits such a key through [ServerConfig.ReadOnlyHandler].
func GenerateReadOnlyKey(path string, full *Keyring) error {
	if full.readOnly {
		return fmt.Errorf("%w already; copy its file, or name the full key", ErrReadOnlyKey)
	}
	var text strings.Builder
	for _, k := range full.keys {
		secret := k.readOnlySecret()
		fmt.Fprintf(&text, "# Key %s, the read-only key of %s. Keep this file secret.\n%s%x\n", newKey(secret).id, k.id, readOnlyPrefix, secret)
	}
	return writeKeyFile(path, text.String())
}

// ReadOnly reports whether the keys are read-only ones. A nil keyring has none.
func (r *Keyring) ReadOnly() bool { return r != nil && r.readOnly }

// ReadOnly reports whether the endpoint's keys are read-only ones.
func (e *Endpoint) ReadOnly() bool { return e.cfg.Keys.ReadOnly() }

func (r *Keyring) deriveReadOnly() *Keyring {
	derived := &Keyring{readOnly: true}
	for _, k := range r.keys {
		derived.keys = append(derived.keys, newKey(k.readOnlySecret()))
	}
	return derived
}

// explainToReadOnly adds to the refusal of a server that cannot know a read-only key.
func explainToReadOnly(err error) error {
	refusal, refused := refusedWith(err, refuseAuth)
	if !refused || refusal.value == knowsReadOnlyKeys {
		return err
	}
	return refuse(refuseAuth, "%v: the server runs release 1, which takes no read-only key; upgrade it, or use the full key", ErrAuth)
}

// access is what one kind of key leads to. Each has its own sessions and its own room, so
// that read-only clients can neither join the sessions of the others nor use up their limits.
type access struct {
	handler func(*Incoming, *sched.Batch)
	room    room
}

// readOnlyLimits returns the limits of a server's read-only clients, which move little data.
func readOnlyLimits(full Limits) *Limits {
	return &Limits{Sessions: full.Sessions, Connections: full.Connections, Memory: full.Memory / 4}
}
