package rmr

// Succession tells whether a pool has been served by anybody else between two openings of
// it: it has not if the later one's Predecessor is the earlier one's Gateway.
type Succession struct {
	// Gateway is a random number, never 0, that [Client.Open] has drawn.
	Gateway uint64
	// Predecessor is the number of the last gateway before this one that may have served the
	// pool. It is final once the pool serves, except that a recovery makes it 0.
	Predecessor uint64
	// Timeline is a number that every recovery raises, as this opening's clients know it. See [PoolConfig.HasClients].
	Timeline uint64
}

// Succession also works after [Pool.Close].
func (p *Pool) Succession() Succession { return Succession(p.control.Succession()) }
