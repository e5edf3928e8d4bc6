package rtrs

import "github.com/rmr-nbd/rmr/pkg/sched"

// completer calls Done for the requests that end without a reply, in order, on
// a goroutine of its own. Whoever fails a request holds the session's lock, and
// may be inside Submit or Cancel with a lock that Done takes, so calling Done
// there would deadlock.
//
// Its methods need the session's lock.
type completer struct {
	mu *sched.Monitor // the session's
	rt sched.Runtime

	queue   requestQueue
	running bool
	awaited bool   // somebody waits on mu for idle
	runFn   func() // run, bound once, to spare an allocation each time
}

func (c *completer) init(mu *sched.Monitor, rt sched.Runtime) {
	c.mu = mu
	c.rt = rt
	c.runFn = c.run
}

// add has r's Done called with err.
func (c *completer) add(r *Request, err error) {
	r.err = err
	c.queue.push(r)
	if !c.running {
		c.running = true
		c.rt.Go(c.runFn)
	}
}

// idle reports whether every Done call has returned.
func (c *completer) idle() bool { return !c.running }

// broadcastWhenIdle lets callers wait for idle, from now on.
func (c *completer) broadcastWhenIdle() { c.awaited = true }

// run takes the lock itself.
func (c *completer) run() {
	var b sched.Batch
	c.mu.Lock()
	for !c.queue.empty() {
		taken := c.queue
		c.queue = requestQueue{}
		c.mu.Unlock()
		for !taken.empty() {
			r := taken.pop()
			r.Done(nil, 0, r.err, &b)
		}
		b.Flush()
		c.mu.Lock()
	}
	c.running = false
	if c.awaited {
		c.mu.Broadcast()
	}
	c.mu.Unlock()
}
