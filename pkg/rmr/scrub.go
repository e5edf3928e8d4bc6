package rmr

import (
	"context"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/scrub"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const maxDifferences = 10_000

// ScrubConfig says what a scrub does about the differences that it finds.
type ScrubConfig struct {
	// Repair overwrites the copies that differ from the majority.
	Repair bool
	// Trust names the member to copy from where there is no majority.
	Trust    int
	Progress func(done, total int64)
}

// ScrubResult is the outcome of a scrub.
type ScrubResult struct {
	// Members were complete throughout, and so were compared everywhere.
	Members []int `json:"members"`
	Checked int64 `json:"checked"`
	// Differences holds the first 10,000, and Omitted counts the rest.
	Differences []Difference `json:"differences"`
	Omitted     int64        `json:"omitted"`
	// Unrepaired is the number of bytes that still differ.
	Unrepaired int64 `json:"unrepaired"`
}

// Difference is a range in which copies differ, or cannot be read.
type Difference struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
	// Members differ from the majority. Without one, all are listed.
	Members  []int `json:"members"`
	Majority bool  `json:"majority"`
	Repaired bool  `json:"repaired"`
	// Unreadable says that every copy fails its checksum, or cannot be read.
	Unreadable bool `json:"unreadable,omitempty"`
}

// Scrub has the complete members hash their data, and compares the hashes. A
// range is hashed while no write to it is in flight. A block that fails its checksum
// counts as unreadable, and so has no vote.
func (p *Pool) Scrub(ctx context.Context, cfg ScrubConfig) (ScrubResult, error) {
	result := ScrubResult{Differences: []Difference{}}
	v, err := p.control.Wait(ctx)
	if err != nil {
		return result, err
	}
	if cfg.Trust != 0 && !v.Complete.Has(cfg.Trust) {
		return result, p.errorf("cannot trust member %d: only %s can be compared", cfg.Trust, v.Complete)
	}
	s := p.newScrub(&v, &result)
	s.Repair = cfg.Repair
	s.Trust = cfg.Trust
	for err == nil && s.Checked < s.Size {
		err = s.Step(ctx)
		if err == nil && cfg.Progress != nil {
			cfg.Progress(s.Checked, s.Size)
		}
	}
	result.conclude(&s)
	return result, err
}

func (p *Pool) newScrub(v *wire.View, result *ScrubResult) scrub.Scrub {
	return scrub.Scrub{
		Data: p.data, Size: v.Size, Key: wire.NewID(p.client.rt.Uint64), Compared: v.Complete,
		Found: func(d scrub.Difference) {
			result.add(Difference{
				Offset: d.Offset, Length: d.Length, Members: slices.Collect(d.Bad.All()),
				Majority: d.Majority, Repaired: d.Repaired, Unreadable: d.Unreadable,
			})
		},
	}
}

func (r *ScrubResult) conclude(s *scrub.Scrub) {
	r.Checked = s.Checked
	r.Members = slices.Collect(s.Compared.All())
}

func (r *ScrubResult) add(d Difference) {
	if !d.Repaired {
		r.Unrepaired += d.Length
	}
	if n := len(r.Differences); n > 0 {
		last := &r.Differences[n-1]
		sameVerdict := last.Majority == d.Majority && last.Repaired == d.Repaired && last.Unreadable == d.Unreadable
		if last.Offset+last.Length == d.Offset && slices.Equal(last.Members, d.Members) && sameVerdict {
			last.Length += d.Length
			return
		}
	}
	if len(r.Differences) == maxDifferences {
		r.Omitted++
	} else {
		r.Differences = append(r.Differences, d)
	}
}
