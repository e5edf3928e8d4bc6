package wire

// KeepsLimits is a gateway that heeds a view's Limits. Any other would serve the pool
// at full speed, and release 1 would leave the limits out of its next view.
const KeepsLimits Features = "limits"

// Limits bound what a pool's clients get in a second. Zero is no limit.
type Limits struct {
	IOPS      int64
	Bandwidth int64 // bytes
}

// IsZero reports whether nothing is limited.
func (l Limits) IsZero() bool { return l == Limits{} }

// SetLimits also keeps away every gateway that would not heed them.
func (v *View) SetLimits(l Limits) {
	v.Limits = l
	v.needGateway(KeepsLimits, !l.IsZero())
}

func (l *Limits) code(c *codec) {
	c.size(&l.IOPS)
	c.size(&l.Bandwidth)
}
