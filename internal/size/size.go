// Package size parses and prints numbers of bytes. It knows nothing of what is measured.
package size

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

const units = "KMGTP"

var syntax = regexp.MustCompile(`^([0-9]{1,24}(?:\.[0-9]{1,60})?)[ \t]*(?:([KMGTP])(?:I?B)?|B)?$`)

// Parse reads bytes, or a number with K, M, G, T or P and an optional iB or B,
// in any case. All units are powers of 1024. A fraction of a byte that a unit
// leaves over, as in 0.1G, is dropped.
func Parse(s string) (int64, error) {
	m := syntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(s)))
	if m == nil || m[2] == "" && strings.Contains(m[1], ".") {
		return 0, fmt.Errorf("%.80q is not a size; use whole bytes or a number with K, M, G or T, such as 512M or 1.5T", s)
	}
	whole, fraction, _ := strings.Cut(m[1], ".")
	n, _ := new(big.Int).SetString(whole+fraction, 10)
	if m[2] != "" {
		n.Lsh(n, uint(10*(strings.Index(units, m[2])+1)))
	}
	n.Quo(n, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(len(fraction))), nil))
	if !n.IsInt64() {
		return 0, fmt.Errorf("size %.80q is too large; the limit is just under 8192P", s)
	}
	return n.Int64(), nil
}

// Format prints n for people, rounded to one decimal: "512 B", "1.5 GiB".
func Format(n int64) string {
	if n < 1024 {
		return strconv.FormatInt(n, 10) + " B"
	}
	const roundsTo1024 = 1023.95
	v := float64(n) / 1024
	unit := 0
	for v >= roundsTo1024 && unit < len(units)-1 {
		v /= 1024
		unit++
	}
	return strings.TrimSuffix(strconv.FormatFloat(v, 'f', 1, 64), ".0") + " " + units[unit:unit+1] + "iB"
}

// Exact prints n so that [Parse] gives it back: "128K", "1000".
func Exact(n int64) string {
	unit := ""
	for i := 0; i < len(units) && n != 0 && n%1024 == 0; i++ {
		n /= 1024
		unit = units[i : i+1]
	}
	return strconv.FormatInt(n, 10) + unit
}
