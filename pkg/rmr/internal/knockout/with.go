//go:build knockout

package knockout

import "os"

var chosen = Rule(os.Getenv(Variable))

// Off reports whether the clause is switched off.
func Off(r Rule) bool { return r == chosen }

// Any reports whether some clause is switched off.
func Any() bool { return chosen != "" }
