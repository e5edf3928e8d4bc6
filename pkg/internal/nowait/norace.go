//go:build !race

package nowait

import "golang.org/x/sys/unix"

func raceSending([]unix.Iovec)       {}
func raceReceived([]unix.Iovec, int) {}

// Arrived matters only to the race detector.
func Arrived() {}
