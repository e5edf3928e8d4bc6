package rtrs

// A server may sit on a request for ever, and its permit cannot be taken back. So each
// share has a reserve that is never lent, whatever the others hold. The other permits are
// lent to whoever is busy, and a share that is idle costs nobody more than its reserve.

import "slices"

// loanFactor bounds a share's loan to so many times what is left to lend. One busy share can
// then borrow two thirds, and however many are busy, some permits are left for the next.
const loanFactor = 2

// permitClass is the part of a pool that is for I/O, or the part for control.
type permitClass struct {
	first   int   // its lowest slot
	free    []int // a stack, so that a light load keeps to a few warm buffers
	holders []int // the share of each slot that is taken, from first on

	shares   []share
	reserve  int   // of each share
	lendable int   // free permits that are in no reserve
	hungry   []int // the shares with requests that wait, least recently served first
}

type share struct {
	held    int
	waiting requestQueue
}

func newPermitClass(first, permits, shares, reserve int) permitClass {
	c := permitClass{
		first: first, free: make([]int, 0, permits), holders: make([]int, permits),
		shares: make([]share, shares), reserve: reserve, lendable: permits - shares*reserve, hungry: make([]int, 0, shares),
	}
	for slot := first + permits - 1; slot >= first; slot-- {
		c.free = append(c.free, slot)
	}
	return c
}

func (c *permitClass) mayTake(share int) bool {
	loan := c.shares[share].held - c.reserve
	return loan < loanFactor*c.lendable
}

// take needs mayTake.
func (c *permitClass) take(share int) int {
	s := &c.shares[share]
	s.held++
	if s.held > c.reserve {
		c.lendable--
	}
	last := len(c.free) - 1
	slot := c.free[last]
	c.free = c.free[:last]
	c.holders[slot-c.first] = share
	return slot
}

func (c *permitClass) put(slot int) {
	s := &c.shares[c.holders[slot-c.first]]
	if s.held > c.reserve {
		c.lendable++
	}
	s.held--
	c.free = append(c.free, slot)
}

func (c *permitClass) wait(share int, r *Request) {
	queue := &c.shares[share].waiting
	if queue.empty() {
		c.hungry = append(c.hungry, share)
	}
	queue.push(r)
}

func (c *permitClass) hasWaiting() bool { return len(c.hungry) > 0 }

// serveNext follows a put. It takes a slot for the oldest request of the hungry share that
// holds least, if that share may have one. Afterwards no hungry share may, so a new
// request never passes one of its share that waits.
func (c *permitClass) serveNext() (r *Request, slot int) {
	if !c.hasWaiting() {
		return nil, 0
	}
	neediest := 0
	for i, share := range c.hungry {
		if c.shares[share].held < c.shares[c.hungry[neediest]].held {
			neediest = i
		}
	}
	share := c.hungry[neediest]
	if !c.mayTake(share) {
		return nil, 0
	}
	return c.pop(neediest), c.take(share)
}

// pop returns the oldest request of the i-th hungry share, which goes to the back.
func (c *permitClass) pop(i int) *Request {
	share := c.hungry[i]
	queue := &c.shares[share].waiting
	r := queue.pop()
	c.hungry = slices.Delete(c.hungry, i, i+1)
	if !queue.empty() {
		c.hungry = append(c.hungry, share)
	}
	return r
}

// withdraw takes r out of its queue, and reports whether it was in one.
func (c *permitClass) withdraw(r *Request) bool {
	for i, share := range c.hungry {
		queue := &c.shares[share].waiting
		removed := queue.remove(r)
		if !removed {
			continue
		}
		if queue.empty() {
			c.hungry = slices.Delete(c.hungry, i, i+1)
		}
		return true
	}
	return false
}
