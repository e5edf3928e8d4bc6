package controller

import (
	"math"
	"slices"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"pgregory.net/rapid"

	"github.com/rmr-nbd/rmr/internal/placement"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func classOf(text string) (class, error) {
	if text == "" {
		return parseClass(nil)
	}
	return parseClass(claim("", 0, strings.Split(text, ";")...).GetParameters())
}

func TestBadParameters(t *testing.T) {
	for given, want := range map[string]string{
		"copies=0":              "copies: \"0\" is not a number of copies; give 1 to 4",
		"copies=5":              "give 1 to 4",
		"copies=":               "give 1 to 4",
		"copies=2;Copies=3":     "copies is given twice",
		"minCopies=3":           "at most copies, which is 2",
		"witness=yes":           "auto, true and false",
		"copies=3;witness=true": "only a volume of two copies",
		"zones=a,,b":            "a zone is empty",
		"zones=a b":             `zone "a b"`,
		"transport=udp":         "auto, tcp or rdma",
		"maxIOPS=-1":            "a limit of -1 IOPS",
		"maxIOPS=1e3":           "not a whole number",
		"maxBandwidth=200":      "use 64K to 1T",
		"maxBandwidth=fast":     `"fast" is not a size`,
		"snapshotSpace=0%":      "give 1% to 1000%",
		"snapshotSpace=50":      "as in 50%",
		"snapshotFull=never":    "drop-oldest or fail-writes",
		"fsType=xfs":            "csi.storage.k8s.io/fstype",
	} {
		_, err := classOf(given)
		if s := status.Convert(err); s.Code() != codes.InvalidArgument || !strings.Contains(s.Message(), want) {
			t.Errorf("%s: got %v, want InvalidArgument and %q", given, err, want)
		}
	}
}

// TestClassDigests has the spellings of one class in each row.
func TestClassDigests(t *testing.T) {
	var digests []string
	for _, spellings := range [][]string{
		{"", "COPIES= 2 ;witness=Auto;transport=auto;maxIOPS=0;snapshotSpace=100 %;snapshotFull=Fail-Writes", "csi.storage.k8s.io/pvc/name=x"},
		{"copies=3"}, {"minCopies=2"}, {"witness=true", "witness=TRUE"}, {"witness=false"}, {"zones=a,b", "zones=b, a,b"}, {"transport=tcp"},
		{"maxIOPS=65536"}, {"maxBandwidth=65536", "maxBandwidth=64Ki", "maxBandwidth=64 k", "maxBandwidth=64KiB"},
		{"snapshotSpace=50%"}, {"snapshotSpace=1G", "snapshotSpace=1024Mi"}, {"snapshotFull=drop-oldest"},
	} {
		first, _ := classOf(spellings[0])
		if slices.Contains(digests, first.digest()) {
			t.Errorf("%q has the digest of another class", spellings[0])
		}
		digests = append(digests, first.digest())
		for _, text := range spellings {
			c, err := classOf(text)
			if err != nil || c.digest() != first.digest() {
				t.Errorf("%q is not the class %q: %v", text, spellings[0], err)
			}
			stored := volume{Status: rmr.Status{Properties: order{class: c}.properties()}}
			if budget, err := stored.budget(); err != nil || budget != c.budget {
				t.Errorf("%q: the pool has the budget %v, %v", text, budget, err)
			}
		}
	}
	// Pools store it, so it must stay the same.
	if want := digest("2 0 1   0 0 100% fail-writes"); digests[0] != want {
		t.Errorf("the default class has the digest %s, want %s", digests[0], want)
	}
}

func TestSizes(t *testing.T) {
	for _, test := range []struct {
		required, limit, want int64
		code                  codes.Code
	}{
		{0, 0, 1 << 30, codes.OK},
		{0, 2 << 30, 1 << 30, codes.OK},
		{0, 100*mib + 1, 100 * mib, codes.OK},
		{1, 0, minExt4, codes.OK},
		{1e9, 0, 1_000_001_536, codes.OK},
		{maxSize, maxSize, maxSize, codes.OK},
		{1e9, 1e9, 0, codes.OutOfRange},
		{0, 1, 0, codes.OutOfRange},
		{maxSize + 1, 0, 0, codes.OutOfRange},
		{math.MaxInt64, 0, 0, codes.OutOfRange},
		{2, 1, 0, codes.InvalidArgument},
		{-1, 0, 0, codes.InvalidArgument},
		{0, -1, 0, codes.InvalidArgument},
	} {
		var got int64
		sizes, err := parseRange(&spec.CapacityRange{RequiredBytes: test.required, LimitBytes: test.limit})
		if err == nil {
			got, err = sizes.choose(minExt4, defaultSize)
		}
		if got != test.want || status.Code(err) != test.code {
			t.Errorf("%d to %d: got %d and %v, want %d and %s", test.required, test.limit, got, err, test.want, test.code)
		}
	}
}

// TestCapacityIsWhatFits fills the nodes with small volumes, each where there is most room.
func TestCapacityIsWhatFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rooms := rapid.SliceOfN(rapid.Int64Range(-3, 30), 0, 6).Draw(t, "rooms")
		c := class{copies: rapid.IntRange(1, maxCopies).Draw(t, "copies")}
		nodes := []rmr.NodeStatus{{State: rmr.NodeDown, Reason: "refused"}, {State: rmr.NodeUp, FreeBytes: 1 << 40}}
		for _, room := range rooms {
			nodes = append(nodes, rmr.NodeStatus{State: rmr.NodeUp, MaxStores: 1, FreeBytes: (room + 5) * sizeUnit, PromisedBytes: 5 * sizeUnit})
		}
		var fitted, first int64
		for len(rooms) >= c.copies {
			slices.Sort(rooms)
			best := rooms[len(rooms)-c.copies:]
			if best[0] <= 0 {
				break
			}
			first = max(first, best[0])
			fitted++
			for i := range best {
				best[i]--
			}
		}
		if total, largest := capacity(c, nodes); total/sizeUnit != fitted || largest != first*sizeUnit {
			t.Fatalf("got %d bytes in all and %d at once, want %d and %d units", total, largest, fitted, first)
		}
	})
}

func TestCapacityOfAClass(t *testing.T) {
	var nodes []rmr.NodeStatus
	for _, zone := range []string{"a", "a", "b"} {
		nodes = append(nodes, rmr.NodeStatus{State: rmr.NodeUp, MaxStores: 1, Zone: zone, FreeBytes: 2 * mib})
	}
	for want, c := range map[int64]class{
		3 * mib: {copies: 2, witness: placement.NeedsWitness},
		2 * mib: {copies: 2, zones: []string{"a"}},
		0:       {copies: 2, zones: []string{"a"}, witness: placement.NeedsWitness},
	} {
		if got, _ := capacity(c, nodes); got != want {
			t.Errorf("%+v: got %d, want %d", c, got, want)
		}
	}
}
