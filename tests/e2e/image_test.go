//go:build integration

package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// image is what a pool must hold.
type image struct {
	pool *rig.Pool
	data []byte
}

func newImage(p *rig.Pool, size int64) *image { return &image{p, make([]byte, size)} }

// via returns the same image, reached through another gateway.
func (im *image) via(p *rig.Pool) *image { return &image{p, im.data} }

func (im *image) clone() *image { return &image{im.pool, bytes.Clone(im.data)} }

func random(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.Read(p)
	return p
}

// write puts new data in a range, and flushes.
func (im *image) write(offset, n int) {
	im.pool.Host.T.Helper()
	im.put(random(n), offset)
}

func (im *image) put(p []byte, offset int) {
	h := im.pool.Host
	h.T.Helper()
	c := im.pool.Connect()
	defer c.Close()
	for done := 0; done < len(p); done += 4 * mib {
		h.Must(c.Write(p[done:min(done+4*mib, len(p))], int64(offset+done)))
	}
	h.Must(c.Flush())
	copy(im.data[offset:], p)
}

func readAll(p *rig.Pool) []byte {
	p.Host.T.Helper()
	return readExport(p.Host, p.Connect())
}

// readExport reads all that a client is offered, and closes it.
func readExport(h *rig.Rig, c *rig.Client) []byte {
	h.T.Helper()
	defer c.Close()
	all := make([]byte, c.Size())
	for at := 0; at < len(all); at += 4 * mib {
		h.Must(c.Read(all[at:min(at+4*mib, len(all))], int64(at)))
	}
	return all
}

// check reads the whole pool through its gateway.
func (im *image) check() {
	im.pool.Host.T.Helper()
	im.pool.Host.Must(difference("the pool", readAll(im.pool), im.data))
}

// checkCopies waits until the pool is healthy, and reads it and then each of the given members' stores.
func (im *image) checkCopies(members ...*rig.Stord) {
	im.pool.Host.T.Helper()
	im.pool.AwaitState("healthy")
	im.check()
	if members == nil {
		members = im.pool.Members
	}
	for _, m := range members {
		im.pool.Host.Must(im.compareStore(m))
	}
}

// compareStore reads the data range of a store, with no daemon's help.
func (im *image) compareStore(m *rig.Stord) error {
	store := m.Store(im.pool.Name)
	f, err := os.Open(store.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	got := make([]byte, store.Size)
	if _, err := f.ReadAt(got, store.DataOffset); err != nil {
		return err
	}
	return difference(store.Path, got, im.data)
}

// spoil writes into a store's data range behind its daemon's back.
func spoil(m *rig.Stord, pool string, p []byte, offset int64) {
	m.Host.T.Helper()
	store := m.Store(pool)
	f, err := os.OpenFile(store.Path, os.O_WRONLY, 0)
	m.Host.Must(err)
	defer f.Close()
	_, err = f.WriteAt(p, store.DataOffset+offset)
	m.Host.Must(err)
}

func difference(what string, got, want []byte) error {
	if len(got) != len(want) {
		return fmt.Errorf("%s has %d bytes, want %d", what, len(got), len(want))
	}
	if bytes.Equal(got, want) {
		return nil
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	end := min(i+8, len(got))
	return fmt.Errorf("%s has %x at byte %d, want %x", what, got[i:end], i, want[i:end])
}
