package rtrs

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
)

const (
	keyLen         = 32
	keyIDLen       = 8
	keyPrefix      = "rtrs-key-1:"
	maxKeyringSize = 16
	maxKeyFile     = 64 << 10
)

// keyID names a key in handshakes and logs, and tells nothing of its secret.
type keyID [keyIDLen]byte

func (id keyID) String() string { return hex.EncodeToString(id[:]) }

type key struct {
	id keyID
	// These are functions so that no way of printing a key shows them.
	proofKey, readOnlySecret func() []byte
}

func newKey(secret []byte) *key {
	derive := func(purpose string) []byte {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(purpose))
		return mac.Sum(nil)
	}
	proof := derive("rtrs 1 proof key")
	readOnly := derive("rtrs 1 read-only key")
	return &key{
		id:             keyID(derive("rtrs 1 key id")),
		proofKey:       func() []byte { return proof },
		readOnlySecret: func() []byte { return readOnly },
	}
}

// Keyring holds the keys that an [Endpoint] accepts. Two ends get along if they
// share any one, so a key can be replaced without a moment when none works.
type Keyring struct {
	keys     []*key
	readOnly bool // all of them
}

// IDs returns the keys' public names, in order of preference.
func (r *Keyring) IDs() []string {
	ids := make([]string, len(r.keys))
	for i, k := range r.keys {
		ids[i] = k.id.String()
	}
	return ids
}

func (r *Keyring) offer() (ids []byte) {
	for _, k := range r.keys {
		ids = append(ids, k.id[:]...)
	}
	return ids
}

// choose returns the first of ids that r holds, or nil.
func (r *Keyring) choose(ids []byte) *key {
	for id := range slices.Chunk(ids, keyIDLen) {
		for _, k := range r.keys {
			if bytes.Equal(id, k.id[:]) {
				return k
			}
		}
	}
	return nil
}

func formatKeyIDs(ids []byte) string {
	var names []string
	for id := range slices.Chunk(ids, keyIDLen) {
		names = append(names, hex.EncodeToString(id))
	}
	return strings.Join(names, ", ")
}
