package wire

import (
	"iter"
	"math/bits"
	"strconv"
	"strings"
)

// Set is a set of member ids, which run from 1 to MaxMembers.
type Set uint8

// Everyone holds every possible id.
const Everyone Set = 1<<MaxMembers - 1

// One returns the set of one member.
func One(id int) Set { return 1 << (id - 1) }

// Has reports whether id is in the set. It takes any number.
func (s Set) Has(id int) bool { return id >= 1 && id <= MaxMembers && s&One(id) != 0 }

// Len counts the members.
func (s Set) Len() int { return bits.OnesCount8(uint8(s)) }

// First returns the lowest id, or 0.
func (s Set) First() int { return (bits.TrailingZeros8(uint8(s)) + 1) % 9 }

// InTurn returns the member whose turn it is, if they take turns in order. The set must not be empty.
func (s Set) InTurn(turn int) int {
	for range turn % s.Len() {
		s &^= One(s.First())
	}
	return s.First()
}

// All yields the ids in order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := s; rest != 0; rest &= rest - 1 {
			if !yield(rest.First()) {
				return
			}
		}
	}
}

// String returns a phrase such as "members 1, 3".
func (s Set) String() string {
	var ids []string
	for id := range s.All() {
		ids = append(ids, strconv.Itoa(id))
	}
	switch len(ids) {
	case 0:
		return "no member"
	case 1:
		return "member " + ids[0]
	}
	return "members " + strings.Join(ids, ", ")
}
