package doctor

import (
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func texts(findings []Finding) string {
	var all []string
	for _, f := range findings {
		all = append(all, f.Text)
	}
	return strings.Join(all, "\n")
}

func TestJudgeSpace(t *testing.T) {
	for room, want := range map[rmr.Room]string{
		{Known: true, Free: 1 << 30}:                     "the pool needs up to 10 GiB more, and its file system has 1 GiB free",
		{Known: true, Free: 1 << 30, Allocated: 8 << 30}: "the pool needs up to 2 GiB more, and its file system has 1 GiB free",
		{Known: true, Free: 1 << 30, Allocated: 9 << 30}: "",
		{Known: true, Fixed: true}:                       "",
		{Known: false}:                                   "",
	} {
		if got := texts(JudgeSpace([]rmr.Room{room}, 10<<30, 0)); got != want {
			t.Errorf("%+v: got %q, want %q", room, got, want)
		}
	}
	const want = "the pool and its snapshots need up to 12 GiB more, and its file system has 11 GiB free"
	if got := texts(JudgeSpace([]rmr.Room{{Known: true, Free: 11 << 30}}, 10<<30, 2<<30)); got != want {
		t.Errorf("with snapshots: got %q, want %q", got, want)
	}
}

func TestJudgeSectors(t *testing.T) {
	for _, c := range []struct {
		block, physical int
		warned          bool
	}{{512, 4096, true}, {512, 512, false}, {512, 0, false}, {4096, 4096, false}, {4096, 16384, false}} {
		got := texts(JudgeSectors([]rmr.Room{{Known: true, Sector: 512, PhysicalSector: c.physical}}, c.block))
		if strings.Contains(got, "physical sectors of") != c.warned {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
