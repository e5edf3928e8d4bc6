//go:build integration

package e2e

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// album is what a pool and each of its snapshots must hold.
type album struct {
	*image
	names []string // oldest first
	held  map[string][]byte
}

// newAlbum fills a pool that is being served.
func newAlbum(p *rig.Pool, size int) *album {
	a := &album{image: newImage(p, int64(size)), held: map[string][]byte{}}
	a.write(0, size)
	return a
}

// command is the line for `rmr-nbd snapshot VERB POOL ARG...`.
func (a *album) command(verb string, args ...string) []string {
	return append([]string{"rmr-nbd", "snapshot", verb, a.pool.Name}, args...)
}

func (a *album) take(name string) {
	a.pool.Host.T.Helper()
	a.pool.Host.Run(a.command("create", name)...)
	a.names = append(a.names, name)
	a.held[name] = bytes.Clone(a.data)
}

func (a *album) delete(name string) {
	a.pool.Host.T.Helper()
	a.pool.Host.Run(a.command("delete", name, "--yes")...)
	a.forget(name)
}

// forget expects a snapshot to be gone.
func (a *album) forget(name string) {
	a.names = slices.DeleteFunc(a.names, func(other string) bool { return other == name })
}

func (a *album) rollBack(name string, flags ...string) {
	a.pool.Host.T.Helper()
	a.pool.Host.Expect(0, "rolled back", append(a.command("rollback", name, "--yes"), flags...)...)
	a.revert(name)
}

// revert expects the pool to hold what a snapshot holds, and zeros where it has grown since.
func (a *album) revert(name string) {
	clear(a.data)
	copy(a.data, a.held[name])
}

func (a *album) grow(size int) {
	a.pool.Host.T.Helper()
	a.pool.Host.Run(a.growCommand(size)...)
	a.data = append(a.data, make([]byte, size-len(a.data))...)
}

func (a *album) growCommand(size int) []string {
	return []string{"rmr-nbd", "grow", a.pool.Name, "--size", strconv.Itoa(size)}
}

// export connects to a snapshot.
func (a *album) export(name string) *rig.Client {
	h := a.pool.Host
	h.T.Helper()
	c, err := rig.Dial(a.pool.Socket(), a.pool.Name+"@"+name)
	h.Must(err)
	return c
}

// listed returns the names of the pool's snapshots, all of which must be ready.
func (a *album) listed() (names []string) {
	h := a.pool.Host
	h.T.Helper()
	for _, s := range rig.JSON[[]struct{ Name, State string }](h, a.command("list", "--json")...) {
		if s.State != "ready" {
			h.T.Fatalf("snapshot %s is %s", s.Name, s.State)
		}
		names = append(names, s.Name)
	}
	return names
}

// checkAll reads the pool, each member's copy of it, and every snapshot.
func (a *album) checkAll() {
	h := a.pool.Host
	h.T.Helper()
	a.checkCopies()
	if listed := a.listed(); !slices.Equal(listed, a.names) {
		h.T.Fatalf("the snapshots are %v, want %v", listed, a.names)
	}
	for _, name := range a.names {
		h.Must(difference("snapshot "+name, readExport(h, a.export(name)), a.held[name]))
	}
}
