package wire

// Probe asks a node about its store of a pool. It changes nothing, but keeps up the gateway's hold, if it has one.
type Probe struct {
	Name    string
	Gateway uint64

	Passive bool // it does not want a hold kept up
	Blocked bool // it cannot serve with the members that it reaches
}

func (m *Probe) code(c *codec) {
	c.text(&m.Name, MaxName)
	c.uint(&m.Gateway)
	c.options(nil, flagOption(1, &m.Passive), flagOption(2, &m.Blocked))
}

// Report answers a probe and a grant.
type Report struct {
	MinVersion, MaxVersion int
	Shape                  Shape // with the store's own size
	Store                  ID
	State                  State
	Count                  uint64 // of its mark
	Token                  uint64 // of a grant: changes with any restart
	Joined                 bool
	Restarted              bool // since its last join
	LostCache              bool
	Busy                   bool   // a control operation is under way
	Holder                 string // a live gateway other than the one that asks
	Beats                  uint64 // rises while the holder is heard from
	Health                 Health

	Can Features // empty for release 1
	// Lapsed says that another gateway has held it, and has gone without letting go.
	Lapsed bool
	// Blocked says that its holder cannot serve with the members that it reaches.
	Blocked bool
}

// Mark returns the mark that the store shows.
func (m *Report) Mark() Mark { return Mark{m.State.View.ID, m.Count} }

func (m *Report) code(c *codec) {
	number(c, &m.MinVersion, 255)
	number(c, &m.MaxVersion, 255)
	m.Shape.code(c)
	c.id(&m.Store)
	c.uint(&m.Count)
	c.uint(&m.Token)
	c.flag(&m.Joined)
	c.flag(&m.Restarted)
	c.flag(&m.LostCache)
	c.flag(&m.Busy)
	c.text(&m.Holder, maxHost)
	c.uint(&m.Beats)
	nested(c, &m.State)
	nested(c, &m.Health)
	c.options(nil, featuresOption(1, &m.Can), flagOption(2, &m.Lapsed), flagOption(3, &m.Blocked))
}

// Health is how a member stands. It answers a poll and an install.
type Health struct {
	Mark     Mark
	Progress uint64 // changes while slow work advances
	Synced   bool   // its own map is durably empty
	// Dirty holds the bytes in its map for each member, and at 0 those in its own.
	Dirty   [MaxMembers + 1]int64
	Fetched int64 // since its process started
	Problem string

	// Broken says that the store has failed, and Problem why.
	Broken bool
	// SlowPunch and SlowZero say that its disk must write the zeros of a range whose
	// space is to be given back, or kept.
	SlowPunch, SlowZero bool
	Sums                Sums
}

func (m *Health) code(c *codec) {
	m.Mark.code(c)
	c.uint(&m.Progress)
	c.flag(&m.Synced)
	for i := range m.Dirty {
		c.size(&m.Dirty[i])
	}
	c.size(&m.Fetched)
	c.text(&m.Problem, maxText)
	c.options(nil, flagOption(1, &m.Broken), flagOption(2, &m.SlowPunch), flagOption(3, &m.SlowZero), option{4, m.Sums != Sums{}, m.Sums.code})
}

// Create makes a store, with the identity in the header, that has no view yet.
type Create struct {
	Shape Shape
	// Over names the store, if any, whose place it takes, and Seen is the mark
	// that this showed. If it has joined a pool since, it is left alone.
	Over ID
	Seen Mark
}

func (m *Create) code(c *codec) {
	m.Shape.code(c)
	c.id(&m.Over)
	m.Seen.code(c)
}

// Delete removes a store that no gateway holds.
type Delete struct {
	Undo bool // it has just been created: leave the disk as it was found
}

func (m *Delete) code(c *codec) { c.flag(&m.Undo) }

// Grant asks for the epoch in the header. It is also the body of a release.
type Grant struct {
	Gateway  uint64
	Takeover bool

	Can Features // the gateway's; empty for release 1
	// Beats, if not 0, limits the takeover to a holder that has not been heard from since the member reported them.
	Beats uint64
	// Successor, in a release, is the gateway that holds the member from now on, or 0.
	Successor uint64
}

func (m *Grant) code(c *codec) {
	c.uint(&m.Gateway)
	c.flag(&m.Takeover)
	c.options(nil, featuresOption(1, &m.Can), numberOption(2, &m.Beats), numberOption(3, &m.Successor))
}

// Join is the body of the steps of a join, and of the one step that makes a
// member the source. The member answers the first step with a Token, which the
// later ones repeat.
type Join struct {
	Gateway uint64
	// Token is, in the first step, a number that rises within the epoch.
	Token     uint64
	Size      int64
	Untrusted bool // every chunk is dirty
	Least     Mark // a store below it is untrusted

	Can Features // the gateway's, in the first step; empty for release 1
}

func (m *Join) code(c *codec) {
	c.uint(&m.Gateway)
	c.uint(&m.Token)
	c.size(&m.Size)
	c.flag(&m.Untrusted)
	m.Least.code(c)
	c.options(nil, featuresOption(1, &m.Can))
}

// MapPage asks for a piece of a dirty map, answers that, and passes it on.
type MapPage struct {
	Token  uint64 // of the join, or of the source's grant
	Member int    // whose map it is; 0 for the receiver's own
	From   int64  // the chunk to go on from; in an answer, 0 if there is no more
	Stamp  uint64 // only what has changed since
	Bits   []byte
	Commit bool // make the maps durable
}

func (m *MapPage) code(c *codec) {
	c.uint(&m.Token)
	number(c, &m.Member, MaxMembers)
	c.size(&m.From)
	c.uint(&m.Stamp)
	c.bytes(&m.Bits)
	c.flag(&m.Commit)
}

// Poll checks on a member, and passes on what the gateway has learned.
type Poll struct {
	Gateway uint64
	Retire  uint64 // all writes up to this number are acknowledged
	Settle  bool   // the gateway is closing: settle now
	Members Members
}

func (m *Poll) code(c *codec) {
	c.uint(&m.Gateway)
	c.uint(&m.Retire)
	c.flag(&m.Settle)
	m.Members.code(c)
}

// Grow enlarges a store. The pool follows with a view.
type Grow struct {
	Size  int64
	Check bool // only see that there is room
}

func (m *Grow) code(c *codec) {
	c.size(&m.Size)
	c.flag(&m.Check)
}

// Reach has a member try its peers, and answers with what went wrong.
type Reach struct {
	Peers Set
	// Any ends the trial at the first peer that answers.
	Any bool
	// Members, with the Token of a join, stands in for the view that is to come.
	Token    uint64
	Members  Members
	Problems [MaxMembers + 1]string
	Dirty    bool // it has chunks to fetch
}

func (m *Reach) code(c *codec) {
	number(c, &m.Peers, Everyone)
	c.flag(&m.Any)
	c.uint(&m.Token)
	m.Members.code(c)
	for i := range m.Problems {
		c.text(&m.Problems[i], maxText)
	}
	c.flag(&m.Dirty)
}

// Command is a user's command, or the answer to one.
type Command struct{ Data []byte }

func (m *Command) code(c *codec) { c.bytes(&m.Data) }

// RoomQuery asks a node about the disk that a pool's store has, or would get.
type RoomQuery struct {
	Name      string
	ChunkSize int
}

func (m *RoomQuery) code(c *codec) {
	c.text(&m.Name, MaxName)
	number(c, &m.ChunkSize, 1<<30)
}

// Room answers a RoomQuery.
type Room struct {
	Free      int64 // on the file system
	Allocated int64 // to the store, if there is one
	// Fixed says that the disk is a device, which takes a pool of at most MaxSize.
	Fixed                  bool
	MaxSize                int64
	Sector, PhysicalSector int // 0 if unknown
}

func (m *Room) code(c *codec) {
	c.size(&m.Free)
	c.size(&m.Allocated)
	c.flag(&m.Fixed)
	c.size(&m.MaxSize)
	number(c, &m.Sector, 1<<30)
	number(c, &m.PhysicalSector, 1<<30)
}

// Range is a part of the pool, in bytes.
type Range struct{ Offset, Length int64 }

// End returns the offset behind the range.
func (r Range) End() int64 { return r.Offset + r.Length }

// Ranges asks for the runs of a dirty map, and answers that. It changes nothing,
// so a member answers it whether it has joined or not.
type Ranges struct {
	Member  int     // whose map it is; 0 for the receiver's own
	Runs    []Range // the first MaxRanges
	Omitted int64   // the bytes in the rest
}

func (m *Ranges) code(c *codec) {
	number(c, &m.Member, MaxMembers)
	n := len(m.Runs)
	number(c, &n, MaxRanges)
	if c.reading && n > 0 {
		m.Runs = make([]Range, n)
	}
	for i := range m.Runs {
		c.size(&m.Runs[i].Offset)
		c.size(&m.Runs[i].Length)
	}
	c.size(&m.Omitted)
}
