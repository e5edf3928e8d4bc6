package cli

import "strings"

// ShellQuote quotes a word for the shell, if it needs that.
func ShellQuote(s string) string {
	if !strings.ContainsAny(s, " \t\n!\"#$&'()*;<>?[\\]^`{|}~") {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
