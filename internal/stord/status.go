package stord

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Unavailable is the state of a listed store that cannot be used.
const Unavailable = "unavailable"

// Witness is the state of a store that holds views, and no data.
const Witness = "witness"

// replaced is the state of a store that its pool has given up.
const replaced = "replaced"

// Status is the node's side of things.
type Status struct {
	Dir    string   `json:"dir"`
	PID    int      `json:"pid"`
	Listen []string `json:"listen"`
	// KeyFiles leaves out a key that came through a pipe.
	KeyFiles []string `json:"key_files,omitempty"`
	// Plaintext says that the key only authenticates, and that TCP paths run without TLS.
	Plaintext bool `json:"plaintext,omitempty"`
	Stores
	// Paths come from gateways and peers, and PeerPaths go to peers.
	Paths     []rtrs.PathStats `json:"paths"`
	PeerPaths []rtrs.PathStats `json:"peer_paths"`
}

// Stores is what a folder lists and holds.
type Stores struct {
	Listed  []Store   `json:"stores"`
	Ignored []Ignored `json:"ignored"`
}

// Store is one listed store.
type Store struct {
	node.Info
	Path     string `json:"path"`
	Attached bool   `json:"attached"`
	IO       string `json:"io,omitempty"`
}

func (c *catalog) stores() Stores {
	var attached []node.Info
	if c.node != nil {
		attached = c.node.Status()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	all := Stores{Listed: []Store{}, Ignored: append([]Ignored{}, c.matching.ignored...)}
	for _, e := range c.list.Stores {
		s := Store{Path: c.dir.path(e.Place)}
		seen, found := c.matching.found[e.Pool]
		i := slices.IndexFunc(attached, func(info node.Info) bool { return info.Pool == e.Pool })
		switch {
		case i >= 0 && c.held[e.Pool] != nil:
			s.Info = attached[i]
			s.Attached = true
			s.IO = c.held[e.Pool].Mode().String()
		case found && c.node == nil:
			s.Info = WithoutRanges(seen.info)
		default:
			s.Info = node.Info{
				Pool: e.Pool, PoolID: e.PoolID, StoreID: e.StoreID, State: Unavailable, Problem: c.problem(e),
				Members: []node.MemberInfo{}, Maps: []node.MapInfo{},
			}
		}
		if s.State == replaced {
			s.Problem += fmt.Sprintf(" with %s, and then %s", c.dir.command("store", "remove", s.Pool), c.dir.command("store", "wipe", s.Path))
		}
		all.Listed = append(all.Listed, s)
	}
	all.Ignored = slices.DeleteFunc(all.Ignored, func(file Ignored) bool {
		return slices.ContainsFunc(all.Listed, func(s Store) bool { return s.Path == file.Path }) // listed since the last scan
	})
	return all
}

// WithoutRanges leaves only the sums of the maps.
func WithoutRanges(info node.Info) node.Info {
	info.Maps = slices.Clone(info.Maps)
	for i := range info.Maps {
		info.Maps[i].Ranges = nil
	}
	return info
}

// Status waits for no disk.
func (d *Daemon) Status() Status {
	s := Status{
		Dir: d.catalog.dir.String(), PID: os.Getpid(), Stores: d.catalog.stores(),
		KeyFiles: d.cfg.KeyFiles, Plaintext: d.cfg.Plaintext,
		Paths:     append([]rtrs.PathStats{}, d.node.Server().Stats()...),
		PeerPaths: append([]rtrs.PathStats{}, d.node.PeerPaths()...),
	}
	for _, a := range d.Addrs() {
		s.Listen = append(s.Listen, a.String())
	}
	return s
}

// Health returns nil if every listed store is attached and reports no problem.
func (d *Daemon) Health() error {
	var problems []error
	for _, s := range d.catalog.stores().Listed {
		if s.Problem != "" {
			problems = append(problems, fmt.Errorf("pool %s: %s", s.Pool, s.Problem))
		}
	}
	return errors.Join(problems...)
}

// Summary is one line about the stores. It waits for no disk.
func (d *Daemon) Summary() string {
	stores := d.catalog.stores().Listed
	attached := 0
	var notes []string
	for _, s := range stores {
		if s.Attached {
			attached++
		}
		if s.Problem != "" {
			notes = append(notes, s.Pool+": "+s.Problem)
		} else if s.State == "syncing" {
			notes = append(notes, s.Pool+" is syncing")
		}
	}
	line := fmt.Sprintf("%d of %d stores attached, listening on %s", attached, len(stores), rtrs.FormatPaths(d.Addrs()))
	return strings.Join(append([]string{line}, notes[:min(len(notes), 3)]...), "; ")
}
