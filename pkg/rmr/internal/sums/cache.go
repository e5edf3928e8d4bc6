// Package sums keeps the tables of checksums of a node's stores, in a cache of fixed
// size. It knows the tables' entries, and nothing of the data that they describe, of
// members or of intent. It has no goroutines.
//
// A changed page is written when its owner asks for that, or when too many have changed.
// Until the owner has saved it and flushed the disk, a crash may leave any mix of old
// and new entries. The owner must know by other means where that can be.
package sums

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// pageMemory is what a cached page costs, with its share of the indexes.
const pageMemory = 5 << 10

// Cache holds the pages of all tables, and is their one lock. That is never held
// during I/O, so a stuck disk holds up only its own table.
//
// At most half of it is changed pages, so that a table can always take a page from
// another without waiting for that one's disk. The pages that requests in flight are
// using cannot be taken, and only they can carry the cache past its size.
type Cache struct {
	mon   sched.Monitor
	limit int
	pages []*page
	hand  int // of the clock that picks the page to reuse
	dirty int
}

// NewCache returns a cache that takes the given memory when it is full.
func NewCache(rt sched.Runtime, bytes int64) *Cache {
	c := &Cache{limit: int(max(bytes/pageMemory, 2))}
	c.mon.Init(rt)
	return c
}

// Bytes returns the memory that the cache takes now.
func (c *Cache) Bytes() int64 {
	c.mon.Lock()
	defer c.mon.Unlock()
	return int64(len(c.pages)) * pageMemory
}

// page is a cached page.
type page struct {
	table *Table // nil if it is free; first, so that the collector need not scan the entries
	store.SumPage

	ready    bool // its entries are valid; otherwise it is being read or punched
	used     bool // since the clock's hand last passed
	pins     int
	blank    bool // it has neither been written nor changed
	reserved bool // the disk has space for it
	writing  bool
	// It is dirty while these differ.
	changes, saved uint64
	// unprompted says that it has changes which no write of data has caused.
	unprompted bool

	locked [store.PageEntries / 64]uint64 // a bit for each block
}

func (p *page) dirty() bool { return p.changes != p.saved }

func (p *page) span() Span {
	return Span{p.Index * store.PageEntries, (p.Index + 1) * store.PageEntries}
}

func (p *page) isLocked(i int) bool { return p.locked[i/64]>>(i%64)&1 != 0 }

func (p *page) toggleLock(i int) { p.locked[i/64] ^= 1 << (i % 64) }

func (c *Cache) tooDirty() bool { return c.dirty >= c.limit/2 }

// take returns a page for a table, which is not ready.
func (c *Cache) take(t *Table, index int64) *page {
	p := c.reuse()
	if p == nil {
		p = new(page)
		c.pages = append(c.pages, p)
	}
	*p = page{table: t, used: true}
	p.Index = index
	t.pages[index] = p
	return p
}

// reuse returns a page that has not been used lately, or nil if the cache may grow or must.
func (c *Cache) reuse() *page {
	if len(c.pages) < c.limit {
		return nil
	}
	for range 2 * len(c.pages) {
		c.hand = (c.hand + 1) % len(c.pages)
		p := c.pages[c.hand]
		switch {
		case p.pins > 0 || p.dirty():
		case p.used:
			p.used = false
		default:
			c.drop(p)
			return p
		}
	}
	return nil
}

func (c *Cache) drop(p *page) {
	if p.table != nil {
		delete(p.table.pages, p.Index)
	}
	if p.dirty() {
		c.dirty--
	}
	p.table = nil
	p.used = false
	p.saved = p.changes
}
