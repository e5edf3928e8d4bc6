package cli

import "fmt"

// Exit statuses. The systemd units restart a daemon on neither ExitUsage nor ExitFinal.
const (
	ExitFailure = 1
	ExitUsage   = 2 // bad flags, arguments or config
	ExitFinal   = 3 // fenced, refused by a holder, failed for lost data, or lacking a feature
)

type exitError struct {
	status int
	err    error
}

func (e exitError) Unwrap() error { return e.err }

func (e exitError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

// Exit makes [Run] print err, unless it is nil, and return status.
func Exit(status int, err error) error { return exitError{status, err} }

// Usagef returns an error with the status [ExitUsage].
func Usagef(format string, args ...any) error { return Exit(ExitUsage, fmt.Errorf(format, args...)) }
