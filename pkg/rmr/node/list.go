package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Space describes the file system on which [Storage] makes new stores, in bytes.
type Space struct {
	Total, Free int64
	// The stores on that file system take Used, and would take Promised if they were full.
	Promised, Used int64
	// UsedBy holds what each pool's store takes, wherever it is, if that is known.
	UsedBy map[string]int64
}

// spaceStorage is an optional method of Storage.
type spaceStorage interface {
	Space() (Space, error)
}

// CheckZone says why a zone cannot have a name. The empty name means no zone.
func CheckZone(zone string) error {
	if zone != "" && !wire.IsName(zone) {
		return fmt.Errorf("zone %.80q: %s", zone, wire.NameRule)
	}
	return nil
}

// list takes no member's lock, and so answers whatever state the stores are in.
func (n *Node) list(req *wire.ListQuery) (wire.Message, error) {
	space, err := n.space()
	page := &wire.ListPage{Node: wire.NodeInfo{
		Version: n.cfg.Version, Zone: n.cfg.Zone, MaxStores: n.cfg.MaxStores,
		Total: space.Total, Free: space.Free, Promised: space.Promised, Used: space.Used,
	}}
	if err != nil {
		page.Node.Problem = err.Error()
	}
	var stores []wire.ListedStore
	for _, m := range n.stores.all() {
		stores = append(stores, wire.ListedStore{Name: m.meta.name, Pool: m.meta.pool, Store: m.meta.id, Used: space.UsedBy[m.meta.name]})
	}
	for _, l := range n.stores.allLabels() {
		stores = append(stores, wire.ListedStore{Name: l.pool})
	}
	stores = slices.DeleteFunc(stores, func(s wire.ListedStore) bool { return s.Name <= req.After })
	slices.SortFunc(stores, func(a, b wire.ListedStore) int { return strings.Compare(a.Name, b.Name) })
	page.Stores = stores[:min(len(stores), wire.MaxListed)]
	page.More = len(stores) > wire.MaxListed
	return page, nil
}

func (n *Node) space() (Space, error) {
	storage, ok := n.cfg.Storage.(spaceStorage)
	if !ok {
		return Space{}, errors.New("the node does not measure its space")
	}
	return storage.Space()
}
