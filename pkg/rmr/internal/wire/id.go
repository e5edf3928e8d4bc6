package wire

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
)

// ID is the identity of a pool, a store or a boot.
type ID [16]byte

// NewID draws an identity.
func NewID(random func() uint64) (id ID) {
	binary.LittleEndian.PutUint64(id[:], random())
	binary.LittleEndian.PutUint64(id[8:], random())
	return id
}

// IsZero reports whether the identity is unset.
func (id ID) IsZero() bool { return id == ID{} }

// String returns 32 hexadecimal digits.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText returns the form of String.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (id *ID) UnmarshalText(text []byte) error {
	p, err := hex.DecodeString(string(text))
	if err != nil || len(p) != len(id) {
		return errors.New("an identity is 32 hexadecimal digits")
	}
	*id = ID(p)
	return nil
}
