package stord

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

const (
	listName    = "stores.json"
	listVersion = 1
)

// list is the content of stores.json. Its methods change no slice in place, so
// a copy is a snapshot.
type list struct {
	Version int     `json:"version"`
	Stores  []entry `json:"stores"`
	// Removed holds files of the folder that must not be picked up again.
	Removed []string `json:"removed,omitempty"`
}

// entry says that the node has a store of a pool, and where it was last seen.
type entry struct {
	Pool  string `json:"pool"`
	Place string `json:"path"`
	// The identities are empty until the store belongs to a pool that was confirmed.
	PoolID  string `json:"pool_id,omitempty"`
	StoreID string `json:"store_id,omitempty"`
}

func newEntry(place string, info node.Info) entry {
	e := entry{Pool: info.Pool, Place: place}
	if info.State != "label" && info.State != "new" {
		e.PoolID, e.StoreID = info.PoolID, info.StoreID
	}
	return e
}

func (f folder) hasList() bool {
	_, err := os.Stat(f.path(listName))
	return err == nil
}

func loadList(f folder) (list, error) {
	path := f.path(listName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return list{Version: listVersion}, nil
	}
	if err != nil {
		return list{}, f.explain(err)
	}
	var l list
	err = json.Unmarshal(text, &l)
	if l.Version > listVersion {
		return list{}, fmt.Errorf("%s has version %d, and this program knows version %d; upgrade it", path, l.Version, listVersion)
	}
	if err == nil {
		err = l.check()
	}
	if err != nil {
		return list{}, fmt.Errorf("%s is damaged (%w); move it aside, and use %s again for each store outside that folder, which keeps their data",
			path, err, f.command("store", "add", "POOL", "PATH"))
	}
	return l, nil
}

func (l list) check() error {
	if l.Version != listVersion {
		return errors.New("it has no version")
	}
	for _, e := range l.Stores {
		if err := rmr.CheckName(e.Pool); err != nil {
			return err
		}
		if !filepath.IsAbs(e.Place) && (!filepath.IsLocal(e.Place) || strings.Contains(e.Place, "/")) {
			return fmt.Errorf("the path %q is neither absolute nor a name in the folder", e.Place)
		}
		if first, _ := l.byPool(e.Pool); first != e {
			return fmt.Errorf("pool %s is listed twice", e.Pool)
		}
	}
	return nil
}

func (l list) save(f folder) error {
	if l.Stores == nil {
		l.Stores = []entry{}
	}
	text, err := json.MarshalIndent(l, "", "  ")
	if err == nil {
		err = f.replace(listName, append(text, '\n'))
	}
	if err != nil {
		return fmt.Errorf("cannot save the list of stores: %w", f.explain(err))
	}
	return nil
}

func (l list) equal(m list) bool {
	return slices.Equal(l.Stores, m.Stores) && slices.Equal(l.Removed, m.Removed)
}

func (l list) byPool(pool string) (entry, bool) {
	return l.first(func(e entry) bool { return e.Pool == pool })
}

func (l list) byPlace(place string) (entry, bool) {
	return l.first(func(e entry) bool { return e.Place == place })
}

func (l list) first(match func(entry) bool) (entry, bool) {
	if i := slices.IndexFunc(l.Stores, match); i >= 0 {
		return l.Stores[i], true
	}
	return entry{}, false
}

// with adds or replaces a pool's entry.
func (l list) with(e entry) list {
	l = l.without(e.Pool)
	l.Stores = append(l.Stores, e)
	slices.SortFunc(l.Stores, func(a, b entry) int { return strings.Compare(a.Pool, b.Pool) })
	l.Removed = slices.DeleteFunc(slices.Clone(l.Removed), func(place string) bool { return place == e.Place })
	return l
}

func (l list) without(pool string) list {
	l.Stores = slices.DeleteFunc(slices.Clone(l.Stores), func(e entry) bool { return e.Pool == pool })
	return l
}
