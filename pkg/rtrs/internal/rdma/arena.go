package rdma

// Segments is how a Stack sees the arena. It registers a segment, for
// local access only, when a payload in it is first sent through a device.
type Segments interface {
	// Segment returns the segment that holds all of p, if there is one. Indexes
	// are small, and a segment stays mapped until Stack.Close has returned.
	// It takes no lock.
	Segment(p []byte) (index int, mem []byte, ok bool)
}

// arenaSegment is what a connection knows of a segment of the arena.
type arenaSegment struct {
	asked, ready bool
	key          uint32
}

// arenaKey returns the key of the arena's segment that holds p, with mu held.
// Registering takes milliseconds, so it happens aside, and payloads go through
// the bounce ring until it is done, or for good if it fails.
func (c *conn) arenaKey(p []byte) (key uint32, ok bool) {
	if c.stack.arena == nil {
		return 0, false
	}
	index, mem, ok := c.stack.arena.Segment(p)
	if !ok {
		return 0, false
	}
	for len(c.segments) <= index {
		c.segments = append(c.segments, arenaSegment{})
	}
	s := &c.segments[index]
	if !s.asked {
		s.asked = true
		c.registerSegment(index, mem)
	}
	return s.key, s.ready
}

func (c *conn) registerSegment(index int, mem []byte) {
	c.registering.Go(func() {
		key, err := c.link.RegisterShared(mem)
		if err != nil {
			warned := c.stack.arenaWarned.Swap(true)
			if !warned {
				c.stack.log.Warn().Err(err).Str("device", c.link.Info().Device).
					Msg("cannot register payload memory; RDMA goes on, with a copy for each peer")
			}
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.segments[index].key = key
		c.segments[index].ready = true
	})
}
