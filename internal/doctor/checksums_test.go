package doctor

import (
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestJudgeChecksums(t *testing.T) {
	for name, c := range map[string]struct {
		status rmr.Status
		want   []Level
	}{
		"no answer":      {rmr.Status{}, nil},
		"none":           {rmr.Status{Size: 1}, []Level{Note}},
		"all is well":    {rmr.Status{Size: 1, Checksums: true, Members: []rmr.MemberStatus{{}}}, []Level{OK}},
		"a bad block":    {rmr.Status{Size: 1, Checksums: true, Members: []rmr.MemberStatus{{BadBlocks: 1}}}, []Level{OK, Warning}},
		"a failing disk": {rmr.Status{Size: 1, Checksums: true, Members: []rmr.MemberStatus{{BadBlocks: 16, FailingDisk: true}}}, []Level{OK, Problem}},
		"bad everywhere": {rmr.Status{Size: 1, Checksums: true, BadOffsets: []int64{0}}, []Level{OK, Problem}},
	} {
		var got []Level
		for _, f := range (Pool{Name: "vol"}).judgeChecksums(c.status) {
			got = append(got, f.Level)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
