package stord

import (
	"maps"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

func TestMatch(t *testing.T) {
	inode := uint64(0)
	store := func(pool, storeID string) probe {
		inode++
		return probe{id: fileID{1, inode}, unchanged: true, info: node.Info{Pool: pool, PoolID: "id-" + pool, StoreID: storeID, State: "complete"}}
	}
	blank := probe{err: node.ErrNoStore}
	moving := func(s probe) probe { s.unchanged = false; return s }
	l := list{Stores: []entry{{"a", "/x", "id-a", "1"}, {"b", "/y", "id-b", "1"}, {"c", "/z", "id-c", "1"}}, Removed: []string{"gone.rmr"}}

	for name, tc := range map[string]struct {
		probes map[string]probe
		want   string // pool=place for each entry, with ! if it was not found
	}{
		"rotated":                   {map[string]probe{"/x": store("b", "1"), "/y": store("c", "1"), "/z": store("a", "1")}, "a=/z b=/x c=/y"},
		"a copy in a listed place":  {map[string]probe{"/y": store("b", "1"), "/x": store("b", "1")}, "a=/x! b=/y c=/z!"},
		"two copies, neither home":  {map[string]probe{"/y": store("a", "1"), "/z": store("a", "1")}, "a=/x! b=/y! c=/z!"},
		"its own before a sibling":  {map[string]probe{"/x": store("a", "2"), "/z": store("a", "1")}, "a=/z b=/y! c=/x!"},
		"a sibling if nothing else": {map[string]probe{"/x": store("a", "2")}, "a=/x b=/y! c=/z!"},
		"half copied":               {map[string]probe{"/x": moving(store("a", "1")), "d.rmr": moving(store("d", "1"))}, "a=/x! b=/y! c=/z!"},
		"files of the folder": {
			map[string]probe{"a.rmr": store("a", "1"), "d.rmr": store("d", "1"), "e.rmr": store("f", "1"), "gone.rmr": store("gone", "1")},
			"a=/x! b=/y! c=/z! d=d.rmr",
		},
	} {
		probes := map[string]probe{"/x": blank, "/y": blank, "/z": blank}
		maps.Copy(probes, tc.probes)
		v := match("/dir", l, nil, probes)
		var got []string
		for _, e := range v.list.Stores {
			_, found := v.found[e.Pool]
			if found == (v.problems[e.Pool] != "") {
				t.Errorf("%s: pool %s: found %v, problem %q", name, e.Pool, found, v.problems[e.Pool])
			}
			got = append(got, e.Pool+"="+e.Place+map[bool]string{false: "!"}[found])
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: got %v, want %s", name, got, tc.want)
		}
	}
}
