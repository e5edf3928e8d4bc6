package sim

// buffers recycles the data of requests. That saves time, and shows a pool that
// touches a request's data after it has called Done.
type buffers struct {
	free [][]byte
}

// get returns n bytes with any contents.
func (b *buffers) get(n int) []byte {
	for i, p := range b.free {
		if cap(p) >= n {
			last := len(b.free) - 1
			b.free[i] = b.free[last]
			b.free = b.free[:last]
			return p[:n]
		}
	}
	return make([]byte, n)
}

func (b *buffers) put(p []byte) { b.free = append(b.free, p) }
