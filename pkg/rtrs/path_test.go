package rtrs

import (
	"slices"
	"testing"
)

func TestConnectionsTakeRunsInTurn(t *testing.T) {
	p := path{conns: []*clientConn{{}, {}}}
	take := func(requests, bytes int) (chosen []int) {
		for range requests {
			chosen = append(chosen, slices.Index(p.conns, p.nextConn(bytes)))
		}
		return chosen
	}
	if got, want := take(17, 512), append(slices.Repeat([]int{1}, 16), 0); !slices.Equal(got, want) {
		t.Errorf("small requests took %v", got)
	}
	if got := take(3, runBytes); !slices.Equal(got, []int{0, 1, 0}) {
		t.Errorf("large requests took %v", got)
	}
}
