// Package mem carries frames over a network in memory, for tests and the
// simulator. A function that the caller gives decides the fate of each packet.
// The package must know nothing of sessions, paths or keys, and reaches time
// and randomness only through a sched.Runtime, so that a seed replays it.
package mem
