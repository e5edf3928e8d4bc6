package sim

import (
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// The pool has one sector, with the durable writes 1 and 2. The survivor has missed the second.
func TestVerdict(t *testing.T) {
	listing := rmr.RecoveryPlan{Stale: []rmr.Range{{Offset: 0, Length: sectorSize}}}
	elsewhere := rmr.RecoveryPlan{Stale: []rmr.Range{{Offset: sectorSize, Length: sectorSize}}, Omitted: sectorSize}
	for name, c := range map[string]struct {
		plan      rmr.RecoveryPlan
		begun     int
		confirmed bool
		served    uint32
		says      string
	}{
		"a listed loss":                {listing, 1, true, 1, ""},
		"a loss that may be anywhere":  {rmr.RecoveryPlan{Unknown: true}, 1, true, 1, ""},
		"a loss beyond the list":       {rmr.RecoveryPlan{Omitted: sectorSize}, 1, true, 1, ""},
		"cut short, and without force": {listing, 1, false, 2, ""},
		"cut short, and recorded":      {listing, 1, false, 1, ""},
		"a loss that is not listed":    {elsewhere, 1, true, 1, "did not admit"},
		"another member's data":        {listing, 1, true, 2, "is not what"},
		"nobody's data":                {listing, 1, false, 0, "is not what"},
		"a loss without a recovery":    {listing, 0, false, 1, "needless"},
	} {
		w := newWorld(1)
		p := &pool{w: w, oracle: newOracle(1)}
		for range 2 {
			p.oracle.acknowledge(p.oracle.submit(1, 0, 1, false, false), true, true)
		}
		r := &recovery{w: w, pool: p, survivor: &store{name: "n1"}}
		r.evidence = evidence{plans: []rmr.RecoveryPlan{c.plan}, begun: c.begun, confirmed: c.confirmed, held: sectorOf(1), caller: 2}
		err := r.verdict(sectorOf(c.served))
		if (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want %q", name, err, c.says)
		}
	}
}

func sectorOf(value uint32) []byte {
	data := make([]byte, sectorSize)
	fill(data, value, 0)
	return data
}
