package sim

import (
	"bytes"
	"fmt"

	"github.com/rs/zerolog"
)

func (w *world) note(format string, args ...any) {
	if w.history != nil {
		fmt.Fprintf(w.history, "%12.6f %s\n", w.rt.Elapsed().Seconds(), fmt.Sprintf(format, args...))
	}
}

// label formats a text that only the history needs.
func (w *world) label(format string, args ...any) string {
	if w.history == nil {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// logger puts a process's log into the history for as long as it lives.
func (w *world) logger(name string, dead *bool) zerolog.Logger {
	if w.history == nil {
		return zerolog.Nop()
	}
	return zerolog.New(writerFunc(func(line []byte) {
		if !*dead {
			w.note("    %s %s", name, bytes.TrimSpace(line))
		}
	}))
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}
