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

// verdict is the outcome of match.
type verdict struct {
	list     list
	found    map[string]sight  // by pool; the list has the place
	problems map[string]string // by pool
	ignored  []Ignored
}

// match decides, by what the disks hold, which place is whose store. It does no
// I/O, and leaves alone the pools that are taken already.
//
// A pool's store is sought in every listed place, since device names move about.
// An unlisted file is taken only under its own pool's name, and only if that pool
// is not listed, so a copy is never written and never stands in for the original.
func match(dir folder, l list, taken map[string]bool, sights map[string]sight) verdict {
	v := verdict{list: l, found: map[string]sight{}, problems: map[string]string{}}
	var unlisted []string
	for _, place := range slices.Sorted(maps.Keys(sights)) {
		if _, listed := l.byPlace(place); listed {
			continue
		}
		if v.mayAdopt(place, sights[place]) {
			v.list = v.list.with(newEntry(place, sights[place].info))
		} else {
			unlisted = append(unlisted, place)
		}
	}
	for _, e := range v.list.Stores {
		if !taken[e.Pool] {
			v.seek(dir, e.Pool, sights)
		}
	}
	for _, e := range v.list.Stores {
		if _, found := v.found[e.Pool]; !found && !taken[e.Pool] && v.problems[e.Pool] == "" {
			v.problems[e.Pool] = whyNot(dir, e, sights, unlisted)
		}
	}
	for _, place := range unlisted {
		v.ignore(dir, dir.path(place), slices.Contains(l.Removed, place), sights[place])
	}
	return v
}

func (v *verdict) mayAdopt(place string, s sight) bool {
	_, listed := v.list.byPool(s.info.Pool)
	removed := slices.Contains(v.list.Removed, place)
	return s.hasStore() && s.steady && place == s.info.Pool+storeSuffix && !listed && !removed
}

func (e entry) accepts(s sight) bool {
	return s.hasStore() && s.info.Pool == e.Pool && (e.PoolID == "" || s.info.PoolID == e.PoolID)
}

func (v *verdict) seek(dir folder, pool string, sights map[string]sight) {
	e, _ := v.list.byPool(pool)
	var best []entry // whose places hold the best candidates
	bestRank := 0
	for _, host := range v.list.Stores {
		s := sights[host.Place]
		if !e.accepts(s) {
			continue
		}
		// Another member's store will do: daemons on one host can have their disks swapped too.
		rank := 1
		if s.info.StoreID == e.StoreID {
			rank += 2
		}
		if host.Place == e.Place {
			rank++
		}
		if rank > bestRank {
			best = []entry{host}
			bestRank = rank
		} else if rank == bestRank && s.id != sights[best[0].Place].id {
			best = append(best, host)
		}
	}
	switch {
	case len(best) == 0:
	case len(best) > 1:
		v.problems[pool] = fmt.Sprintf("both %s and %s hold its store; keep the original, and move the copy away", dir.path(best[0].Place), dir.path(best[1].Place))
	case !sights[best[0].Place].steady:
		v.problems[pool] = dir.path(best[0].Place) + " has just changed; it will be used once it stays the same"
	default:
		// Trading places keeps every place listed.
		host := best[0]
		v.found[pool] = sights[host.Place]
		e.Place, host.Place = host.Place, e.Place
		v.list = v.list.with(host).with(e)
	}
}

func whyNot(dir folder, e entry, sights map[string]sight, unlisted []string) string {
	path := dir.path(e.Place)
	s := sights[e.Place]
	why := []string{s.describe(path)}
	if s.hasStore() && s.info.Pool == e.Pool && s.info.State != "label" {
		why[0] = fmt.Sprintf("%s holds a store of another pool of that name (id %s, not %s)", path, s.info.PoolID, e.PoolID)
	}
	for _, place := range unlisted {
		if e.accepts(sights[place]) {
			other := dir.path(place)
			why = append(why, fmt.Sprintf("if %s is this store and not an old copy, use %s", other, dir.command("store", "add", e.Pool, other)))
			break
		}
	}
	return strings.Join(append(why, "if the store is gone for good, use "+dir.command("store", "remove", e.Pool)), "; ")
}

func (v *verdict) ignore(dir folder, path string, removed bool, s sight) {
	reason := s.describe(path)
	_, listed := v.list.byPool(s.info.Pool)
	add := dir.command("store", "add", s.info.Pool, path)
	switch {
	case s.hasStore() && listed:
		reason += ", and that pool is listed with another path"
	case s.hasStore() && removed:
		reason += fmt.Sprintf(" that was removed; %s takes it back, and %s deletes it", add, dir.command("store", "wipe", path))
	case s.hasStore():
		reason += ", and is not listed; " + add + " lists it"
	}
	v.ignored = append(v.ignored, Ignored{path, reason})
}
