package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// maxRangesShown bounds the ranges in a forecast's text.
const maxRangesShown = 20

// Forecast says what a recovery would do, and what may be lost.
type Forecast struct {
	Pool, SourceName string
	// Stale holds the ranges that are known to be out of date on the source, in order,
	// and Omitted the bytes of those that could not be listed.
	Stale   []wire.Range
	Omitted int64

	census    *Census
	source    int
	survivors wire.Set
}

// ForecastRecovery begins the forecast for a member that [Census.CanRecoverFrom].
func ForecastRecovery(c *Census, from int, enabled wire.Set) *Forecast {
	return &Forecast{census: c, source: from, survivors: c.Survivors(from, enabled)}
}

// Informant reports whether a present member knows what the source lacks, and which of
// its maps says so. The source has its own map. Another member has one for the source
// if its view has the source out.
func (f *Forecast) Informant(id int) (mapOf int, ok bool) {
	if id == f.source {
		return 0, true
	}
	return f.source, f.census.Reports[id].Health.Dirty[f.source] > 0
}

// AddStale adds an informant's answer. If that is nil, only the number of bytes is known.
func (f *Forecast) AddStale(informant int, answer *wire.Ranges) {
	if answer == nil {
		mapOf, _ := f.Informant(informant)
		answer = &wire.Ranges{Omitted: f.census.Reports[informant].Health.Dirty[mapOf]}
	}
	f.Omitted = max(f.Omitted, answer.Omitted)
	f.Stale = merge(slices.Concat(f.Stale, answer.Runs))
}

func merge(ranges []wire.Range) (merged []wire.Range) {
	slices.SortFunc(ranges, func(a, b wire.Range) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, r := range ranges {
		last := len(merged) - 1
		if last < 0 || r.Offset > merged[last].Offset+merged[last].Length {
			merged = append(merged, r)
			continue
		}
		merged[last].Length = max(merged[last].Length, r.Offset+r.Length-merged[last].Offset)
	}
	return merged
}

// Unknown reports whether the source may lack writes outside the stale ranges.
func (f *Forecast) Unknown() bool {
	c := f.census
	behind := c.Reports[f.source].State.View.ID.Less(c.View.ID)
	return c.View.Data()&^c.Trusted != 0 || behind
}

// String returns sentences for an operator, one to a line.
func (f *Forecast) String() string {
	var lines []string
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	v := &f.census.View

	say("Pool %s will hold what %s holds.", f.Pool, f.SourceName)
	say("%s", f.describeSource())
	lines = append(lines, f.describeStale()...)
	if v.Snapshots.PoolSize != 0 && !f.census.isWhole(f.source) {
		say("Its snapshots may be mixed in the same way, and will be listed as doubtful. Offsets from %d on are in the snapshot space.", v.PoolSize())
	}
	if absent := v.Data() &^ f.survivors; absent != 0 {
		say("Any write that only %s took is lost for good: a member that returns is overwritten.", absent)
		say("Wipe each such store before its daemon starts again. Otherwise a gateway that finds only those stores " +
			"may serve their old data, and take writes that are later thrown away.")
	}
	if v.Witnesses()&^f.survivors != 0 {
		say("The witness, member %d, is removed from the pool. Wipe its store too, and then add a witness again.", v.Witness)
	}
	survivors := f.survivors & v.Data()
	if others := survivors &^ wire.One(f.source); others != 0 {
		say("Whatever differs on %s is overwritten.", others)
	}
	if survivors.Len() < v.W {
		say("The pool's min-copies falls from %d to %d.", v.W, survivors.Len())
	}
	say("Check the file system on the pool before you use it.")
	return strings.Join(lines, "\n")
}

func (f *Forecast) describeSource() string {
	c := f.census
	better := c.View.Complete & c.Trusted &^ wire.One(f.source)
	var text string
	switch {
	case c.RolledBack(f.source):
		text = "Its store is an old image: every write since that was taken is lost."
	case c.Trusted.Has(f.source) && c.View.Complete.Has(f.source):
		return "Its copy was complete when it was last in the pool."
	default:
		text = "Its copy is NOT complete: old and new data may be mixed."
	}
	if better != 0 {
		text += fmt.Sprintf(" The copy on %s is complete: recover from there instead.", better)
	}
	return text
}

func (f *Forecast) describeStale() (lines []string) {
	total := f.Omitted
	for _, r := range f.Stale {
		total += r.Length
	}
	if total == 0 {
		return nil
	}
	lines = append(lines, fmt.Sprintf("At least these %d bytes may be old:", min(total, f.census.View.Size)))
	for _, r := range f.Stale[:min(len(f.Stale), maxRangesShown)] {
		lines = append(lines, fmt.Sprintf("  %d bytes at offset %d", r.Length, r.Offset))
		total -= r.Length
	}
	if total > 0 {
		lines = append(lines, fmt.Sprintf("  %d bytes in ranges that are not listed here; on its node, `rmr-stord inspect --maps PATH` lists more under \"map own\"", total))
	}
	return lines
}
