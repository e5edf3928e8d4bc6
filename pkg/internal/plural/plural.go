// Package plural makes the words of a message agree with a number.
package plural

import "strconv"

// Count puts n before the words for one or for several, as in "1 copy" and "2 copies".
func Count(n int, one, several string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + several
}
