package stord

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Ignored is a *.rmr file in the folder that is nobody's store.
type Ignored struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// matching is the outcome of match.
type matching struct {
	list     list
	found    map[string]probe  // by pool; the list has the place
	problems map[string]string // by pool
	ignored  []Ignored
}

// match decides, by what the disks hold, which place is whose store. It does no
// I/O, and leaves alone the pools that are taken already.
//
// A pool's store is sought in every listed place, since device names move about.
// An unlisted file is taken only under its own pool's name, and only if that pool
// is not listed, so a copy is never written and never stands in for the original.
func match(dir folder, l list, taken map[string]bool, probes map[string]probe) matching {
	m := matching{list: l, found: map[string]probe{}, problems: map[string]string{}}
	var unlisted []string
	for _, place := range slices.Sorted(maps.Keys(probes)) {
		if _, listed := l.byPlace(place); listed {
			continue
		}
		if m.mayAdopt(place, probes[place]) {
			m.list = m.list.with(newEntry(place, probes[place].info))
		} else {
			unlisted = append(unlisted, place)
		}
	}
	for _, e := range m.list.Stores {
		if !taken[e.Pool] {
			m.seek(dir, e.Pool, probes)
		}
	}
	for _, e := range m.list.Stores {
		if _, found := m.found[e.Pool]; !found && !taken[e.Pool] && m.problems[e.Pool] == "" {
			m.problems[e.Pool] = whyMissing(dir, e, probes, unlisted)
		}
	}
	for _, place := range unlisted {
		m.ignore(dir, dir.path(place), slices.Contains(l.Removed, place), probes[place])
	}
	return m
}

func (m *matching) mayAdopt(place string, p probe) bool {
	_, listed := m.list.byPool(p.info.Pool)
	removed := slices.Contains(m.list.Removed, place)
	return p.hasStore() && p.unchanged && place == p.info.Pool+storeSuffix && !listed && !removed
}

func (e entry) accepts(p probe) bool {
	return p.hasStore() && p.info.Pool == e.Pool && (e.PoolID == "" || p.info.PoolID == e.PoolID)
}

func (m *matching) seek(dir folder, pool string, probes map[string]probe) {
	e, _ := m.list.byPool(pool)
	var best []entry // whose places hold the best candidates
	bestRank := 0
	for _, host := range m.list.Stores {
		p := probes[host.Place]
		if !e.accepts(p) {
			continue
		}
		// Another member's store will do: daemons on one host can have their disks swapped too.
		rank := 1
		if p.info.StoreID == e.StoreID {
			rank += 2
		}
		if host.Place == e.Place {
			rank++
		}
		if rank > bestRank {
			best = []entry{host}
			bestRank = rank
		} else if rank == bestRank && p.id != probes[best[0].Place].id {
			best = append(best, host)
		}
	}
	switch {
	case len(best) == 0:
	case len(best) > 1:
		m.problems[pool] = fmt.Sprintf("both %s and %s hold its store; keep the original, and move the copy away", dir.path(best[0].Place), dir.path(best[1].Place))
	case !probes[best[0].Place].unchanged:
		m.problems[pool] = dir.path(best[0].Place) + " has just changed; it will be used once it stays the same"
	default:
		// Trading places keeps every place listed.
		host := best[0]
		m.found[pool] = probes[host.Place]
		e.Place, host.Place = host.Place, e.Place
		m.list = m.list.with(host).with(e)
	}
}

func whyMissing(dir folder, e entry, probes map[string]probe, unlisted []string) string {
	path := dir.path(e.Place)
	p := probes[e.Place]
	why := []string{p.describe(path)}
	if p.hasStore() && p.info.Pool == e.Pool && p.info.State != "label" {
		why[0] = fmt.Sprintf("%s holds a store of another pool of that name (id %s, not %s)", path, p.info.PoolID, e.PoolID)
	}
	for _, place := range unlisted {
		if e.accepts(probes[place]) {
			other := dir.path(place)
			why = append(why, fmt.Sprintf("if %s is this store and not an old copy, use %s", other, dir.command("store", "add", e.Pool, other)))
			break
		}
	}
	return strings.Join(append(why, "if the store is gone for good, use "+dir.command("store", "remove", e.Pool)), "; ")
}

func (m *matching) ignore(dir folder, path string, removed bool, p probe) {
	reason := p.describe(path)
	_, listed := m.list.byPool(p.info.Pool)
	add := dir.command("store", "add", p.info.Pool, path)
	switch {
	case p.hasStore() && listed:
		reason += ", and that pool is listed with another path"
	case p.hasStore() && removed:
		reason += fmt.Sprintf(" that was removed; %s takes it back, and %s deletes it", add, dir.command("store", "wipe", path))
	case p.hasStore():
		reason += ", and is not listed; " + add + " lists it"
	}
	m.ignored = append(m.ignored, Ignored{path, reason})
}
