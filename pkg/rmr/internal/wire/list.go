package wire

// OpList asks a node about itself and its stores. It needs no store identity, so a node
// of release 1 answers NoStore.
const OpList Op = 56

// MaxListed is the most stores in one answer to OpList. So many fit a message
// even with the longest names.
const MaxListed = 512

// ListQuery asks for the stores whose names sort after After.
type ListQuery struct{ After string }

func (m *ListQuery) code(c *codec) { c.text(&m.After, MaxName) }

// NodeInfo is what a node says of itself.
type NodeInfo struct {
	Version, Zone string
	MaxStores     int
	// Total and Free describe the file system on which it makes new stores. The stores
	// there take Used, and would take Promised if they were full.
	Total, Free, Promised, Used int64
	// Problem says why those four are unknown, if they are.
	Problem string
}

func (m *NodeInfo) code(c *codec) {
	c.text(&m.Version, maxHost)
	c.text(&m.Zone, MaxName)
	number(c, &m.MaxStores, 1<<30)
	c.size(&m.Total)
	c.size(&m.Free)
	c.size(&m.Promised)
	c.size(&m.Used)
	c.text(&m.Problem, maxText)
}

// ListedStore is a store or, if its identities are zero, a label.
type ListedStore struct {
	Name        string
	Pool, Store ID
	Used        int64 // 0 if unknown
}

// IsLabel reports whether it is only a disk that is set aside for a pool.
func (m *ListedStore) IsLabel() bool { return m.Store.IsZero() }

func (m *ListedStore) code(c *codec) {
	c.text(&m.Name, MaxName)
	c.id(&m.Pool)
	c.id(&m.Store)
	c.size(&m.Used)
	c.require(IsName(m.Name))
}

// ListPage answers a ListQuery.
type ListPage struct {
	Node   NodeInfo
	Stores []ListedStore // in the order of their names
	More   bool
}

func (m *ListPage) code(c *codec) {
	nested(c, &m.Node)
	n := len(m.Stores)
	number(c, &n, MaxListed)
	if c.reading && n > 0 {
		m.Stores = make([]ListedStore, n)
	}
	for i := range m.Stores {
		nested(c, &m.Stores[i])
	}
	c.flag(&m.More)
}
