package wire

// State is the record that a member keeps in its store's superblock.
type State struct {
	Promised uint64
	View     View
	Boot     ID   // of the host, at the last join
	Failed   bool // a write or flush has failed since the last join
	// Untrusted is set from the start to the end of the join of a store that was
	// found rolled back or truncated, since the join itself raises its mark.
	Untrusted bool

	// Replaced says that a gateway has shown it a newer view without this store. It
	// is for the operator's eyes alone, and a join clears it.
	Replaced bool
}

func (s *State) code(c *codec) {
	c.uint(&s.Promised)
	c.id(&s.Boot)
	c.flag(&s.Failed)
	c.flag(&s.Untrusted)
	s.View.codeFixed(c)
	c.options(nil, option{1, s.View.hasOptions(), s.View.codeOptions}, flagOption(2, &s.Replaced))
}
