package shelf

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// Version is that of the manifest. A later release must go on reading it. A new field
// that this release may safely skip needs no new version.
const Version = 1

// manifest describes a list of files: first the listeners, and then each pool's connections.
type manifest struct {
	Version   int             `json:"version"`
	Listeners []listenerEntry `json:"listeners"`
	Pools     []poolEntry     `json:"pools"`
	Tenants   []tenantEntry   `json:"tenants,omitempty"`
	Ended     []Ended         `json:"ended,omitempty"`
}

type tenantEntry struct {
	Network string `json:"network"`
	Address string `json:"address"`
	Pool    string `json:"pool"`
}

type listenerEntry struct {
	Network string        `json:"network"`
	Address string        `json:"address"`
	File    listen.FileID `json:"file"`
}

type poolEntry struct {
	Name       string      `json:"name"`
	ID         rmr.ID      `json:"id"`
	Gateways   []uint64    `json:"gateways"`
	Migratable bool        `json:"migratable,omitempty"`
	Timeline   uint64      `json:"timeline,omitempty"`
	Conns      []connEntry `json:"connections"`
}

type connEntry struct {
	Snapshot string    `json:"snapshot,omitempty"`
	Created  time.Time `json:"created,omitzero"`
	State    []byte    `json:"state"`
}

// CheckVersion refuses a manifest that this release cannot read.
func CheckVersion(version int) error {
	if version != Version {
		return fmt.Errorf("the sockets are described in version %d, and this release reads version %d", version, Version)
	}
	return nil
}

// Pack empties the shelf into a manifest and its files. The caller closes those, even after an error.
func (s *Shelf) Pack() (data []byte, files []*os.File, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := manifest{Version: Version, Ended: s.notes.Ended}
	for a, pool := range s.notes.Tenants {
		m.Tenants = append(m.Tenants, tenantEntry{a.Network, a.Address, pool})
	}
	for _, l := range s.listeners {
		suspended, err := listen.Suspend(l.Listener)
		if err != nil {
			continue // It is closed, and the successor opens a new one.
		}
		m.Listeners = append(m.Listeners, listenerEntry{l.addr.Network, l.addr.Address, suspended.File})
		files = append(files, suspended.Socket)
	}
	for _, p := range s.pools {
		entry := poolEntry{Name: p.Name, ID: p.ID, Gateways: p.Gateways, Migratable: p.Migratable, Timeline: p.Timeline}
		for _, c := range p.Conns {
			entry.Conns = append(entry.Conns, connEntry{c.Snapshot, c.Created, c.State})
			files = append(files, c.Socket)
		}
		m.Pools = append(m.Pools, entry)
	}
	s.listeners = nil
	s.pools = nil
	s.notes = Notes{}
	data, err = json.Marshal(m)
	return data, files, err
}

// Unpack puts on the shelf what [Shelf.Pack] has returned. Unless it fails, the shelf then owns the files.
func (s *Shelf) Unpack(data []byte, files []*os.File) error {
	m, err := parseManifest(data, len(files))
	if err != nil {
		return err
	}
	for i, l := range m.Listeners {
		// A listener that has lost its file is closed, and the gateway opens a new one.
		_ = s.adopt(listen.Addr{Network: l.Network, Address: l.Address}, listen.Suspended{Socket: files[i], File: l.File})
	}
	files = files[len(m.Listeners):]
	for _, entry := range m.Pools {
		p := Pool{Name: entry.Name, ID: entry.ID, Gateways: entry.Gateways, Migratable: entry.Migratable, Timeline: entry.Timeline}
		for i, c := range entry.Conns {
			p.Conns = append(p.Conns, Conn{nbd.Suspended{Socket: files[i], State: c.State}, c.Snapshot, c.Created})
		}
		files = files[len(entry.Conns):]
		s.PutPool(p)
	}
	notes := Notes{Tenants: map[listen.Addr]string{}, Ended: m.Ended}
	for _, t := range m.Tenants {
		notes.Tenants[listen.Addr{Network: t.Network, Address: t.Address}] = t.Pool
	}
	s.SetNotes(notes)
	return nil
}

func parseManifest(data []byte, files int) (m manifest, err error) {
	err = json.Unmarshal(data, &m)
	// Another version may well have fields of other types.
	if m.Version != Version && (err == nil || m.Version != 0) {
		return m, CheckVersion(m.Version)
	}
	if err != nil {
		return m, fmt.Errorf("the description of the sockets is malformed: %w", err)
	}
	described := len(m.Listeners)
	names := map[string]bool{}
	for _, p := range m.Pools {
		if err := p.check(); err != nil {
			return m, err
		}
		if names[p.Name] {
			return m, fmt.Errorf("pool %s is described twice", p.Name)
		}
		names[p.Name] = true
		described += len(p.Conns)
	}
	if described != files {
		return m, fmt.Errorf("%d sockets are described, and %d have arrived", described, files)
	}
	return m, nil
}

func (p poolEntry) check() error {
	if err := rmr.CheckName(p.Name); err != nil {
		return err
	}
	if len(p.Gateways) == 0 || slices.Contains(p.Gateways, 0) {
		return errors.New("the description does not say which gateway has served pool " + p.Name)
	}
	return nil
}
