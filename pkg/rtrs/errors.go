package rtrs

import (
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

var (
	// ErrDown fails requests while a session has no path. It wraps the cause.
	// A request that fails with it may or may not have reached the handler.
	ErrDown = errors.New("session is down")
	// ErrConnecting is a session's state until every path has been tried once.
	ErrConnecting = errors.New("still connecting")
	// ErrCanceled completes a request after [Session.Cancel].
	ErrCanceled = errors.New("request canceled")
	// ErrClosed is the cause once a session, server or endpoint has been closed.
	ErrClosed = transport.ErrClosed
	// ErrAuth is the cause when the two ends do not hold the same key, or
	// disagree about encryption.
	ErrAuth = errors.New("authentication failed")
)

// pathErrors is errors.Join on one line.
type pathErrors []error

func (e pathErrors) Unwrap() []error { return e }

func (e pathErrors) Error() string {
	if len(e) == 0 {
		return "no path is up"
	}
	text := e[0].Error()
	for _, err := range e[1:] {
		text += "; " + err.Error()
	}
	return text
}
