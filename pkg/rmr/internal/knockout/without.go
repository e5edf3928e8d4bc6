//go:build !knockout

package knockout

// Off reports whether the clause is switched off.
func Off(Rule) bool { return false }

// Any reports whether some clause is switched off.
func Any() bool { return false }
