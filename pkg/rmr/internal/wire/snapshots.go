package wire

// SnapshotLayout says how a pool with snapshots uses the size of its view. The pool's own data
// comes first, then the cells that hold old grains, and then their index. To a member it is all data.
// The zero value is that of a pool that has never had snapshots.
type SnapshotLayout struct {
	PoolSize int64
	// Space is the budget for the cells. AutoSpace says that nobody has chosen it, so that it follows the pool's size.
	Space     int64
	AutoSpace bool
	// FailWrites has writes fail, rather than cost a snapshot.
	FailWrites bool
	// Index is empty until its first log is durable.
	Index Range
	Grain int64
	// DoubtfulBefore is the epoch of the last recovery from a copy that was not complete.
	DoubtfulBefore uint64
}

// MaxGrain bounds the grain.
const MaxGrain = 64 << 10

// PoolSize returns the size that the pool's clients see.
func (v *View) PoolSize() int64 {
	if v.Snapshots.PoolSize != 0 {
		return v.Snapshots.PoolSize
	}
	return v.Size
}

// SetSnapshots also keeps away every gateway that would not heed the layout.
func (v *View) SetSnapshots(l SnapshotLayout) {
	v.Snapshots = l
	v.needGateway(KeepsSnapshots, l != SnapshotLayout{})
}

func (l *SnapshotLayout) code(c *codec) {
	c.size(&l.PoolSize)
	c.size(&l.Space)
	c.flag(&l.AutoSpace)
	c.flag(&l.FailWrites)
	c.size(&l.Index.Offset)
	c.size(&l.Index.Length)
	number(c, &l.Grain, MaxGrain)
	c.uint(&l.DoubtfulBefore)
}

// fits reports whether the layout can be that of a view with a size.
func (l *SnapshotLayout) fits(size int64) bool {
	if l.Index == (Range{}) {
		return l.PoolSize <= size
	}
	aligned := l.Grain >= HashBlock && l.Grain%HashBlock == 0 && l.Index.Offset%l.Grain == 0
	return aligned && l.PoolSize > 0 && l.Space <= l.Index.Offset-l.PoolSize && l.Index.Length <= size-l.Index.Offset
}

// SnapshotRoom is what a layout is planned from. It is no message.
type SnapshotRoom struct {
	View  View
	Shape Shape
	// Largest is the size to which the view can grow, and Why says what limits it, and what would help.
	Largest int64
	Why     string
	// Silent names a member whose room is not known, if there is one.
	Silent string
}
