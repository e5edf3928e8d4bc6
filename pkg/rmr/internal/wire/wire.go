// Package wire defines what gateways and members say to each other, and the
// state record that a member stores. docs/member-protocol.md describes both.
// It does no I/O and makes no decisions.
package wire

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

const (
	// Version is the one in every header. A report says which versions a gateway
	// may speak to the member.
	Version = 1
	// NeedsVersion has the messages of version 1, and is spoken by gateways that heed
	// a view's needs. A member whose view has any reports it as its lowest, since
	// that is the one thing for which a gateway of release 1 refuses a member.
	NeedsVersion = 2
)

// Limits.
const (
	MaxMembers   = 4
	MaxSlots     = 512
	MaxAddr      = 640 // four of them and the rest of a view fit in a state record
	MaxName      = 64
	MaxSyncDepth = 32
	MaxChunks    = 1 << 29

	MaxPiece = 128 << 10 // the most data in one request
	MaxData  = MaxPiece + 8<<10
	MaxZero  = 64 << 20 // the longest range of one request to zero
	MaxHash  = 1 << 20  // the longest range of one request for hashes

	// HashBlock is the unit in which members compare data.
	HashBlock = 4096
	HashLen   = 16

	// MaxRanges is the most runs in an answer to OpRanges.
	MaxRanges = 1000

	maxHost     = 128
	maxText     = 512
	maxFeatures = 512
	// maxViewOptions is the room that a state record leaves for a view's optional fields.
	maxViewOptions = 400
)

// NameRule says what IsName takes.
var NameRule = fmt.Sprintf("use at most %d letters, digits, '-', '_' and '.', starting with a letter or digit", MaxName)

// IsName reports whether the name of a pool or a snapshot is safe in a path, a unit name, a
// metric label and a log line.
func IsName(name string) bool {
	for i, r := range name {
		alnum := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		if i >= MaxName || !alnum && (i == 0 || !strings.ContainsRune("-_.", r)) {
			return false
		}
	}
	return name != ""
}

// CheckName says why a pool cannot have a name.
func CheckName(name string) error {
	if name == "" {
		return errors.New("a pool needs a name")
	}
	if !IsName(name) {
		return fmt.Errorf("pool name %.80q: %s", name, NameRule)
	}
	return nil
}

// Printable replaces what could forge a log line or steer a terminal.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) || r == unicode.ReplacementChar {
			return '?'
		}
		return r
	}, s)
}

// Shape is what every store of a pool has in common.
type Shape struct {
	Name                 string
	Pool                 ID
	Size                 int64
	ChunkSize, BlockSize int
}

// Check says why no pool can have this shape.
func (s Shape) Check() error {
	if err := CheckName(s.Name); err != nil {
		return err
	}
	switch chunk := int64(s.ChunkSize); {
	case s.BlockSize != 512 && s.BlockSize != 4096:
		return fmt.Errorf("block size %d: use 512 or 4096", s.BlockSize)
	case chunk < HashBlock || chunk > 1<<20 || chunk&(chunk-1) != 0:
		return fmt.Errorf("chunk size %d: use a power of two, at most 1 MiB", chunk)
	case s.Size <= 0 || s.Size%int64(s.BlockSize) != 0:
		return fmt.Errorf("size %d: use a positive multiple of the block size, %d", s.Size, s.BlockSize)
	case s.Size > MaxChunks*chunk:
		return fmt.Errorf("size %d: with chunks of %d KiB a pool holds at most %d TiB", s.Size, chunk>>10, MaxChunks*chunk>>40)
	}
	return nil
}

// OfWitness returns the shape of a witness's store, which is the smallest there is.
func (s Shape) OfWitness() Shape {
	s.Size = int64(s.BlockSize)
	return s
}

func (s *Shape) code(c *codec) {
	c.text(&s.Name, MaxName)
	c.id(&s.Pool)
	c.size(&s.Size)
	number(c, &s.ChunkSize, 1<<30)
	number(c, &s.BlockSize, 1<<30)
	c.require(s.Check() == nil)
}

// Unreadable stands for the hash of a block that cannot be read.
var Unreadable = [HashLen]byte{255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255}
