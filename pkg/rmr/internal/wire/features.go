package wire

import (
	"slices"
	"strings"
)

// Features is a set of names, joined by commas. They are names and not bits, so
// that a release can say which feature it lacks although it has never heard of it.
type Features string

// What a member can do beyond release 1.
const (
	// WholeViews: it stores a view with the fields that it does not know, and
	// refuses one whose MemberNeeds it lacks.
	WholeViews Features = "whole-views"
	// TellsRanges: it answers OpRanges.
	TellsRanges Features = "ranges"
	// NotesReplacement: it answers OpReplaced.
	NotesReplacement Features = "replaced"
	// KeepsSums: it knows format 2, and the operations that go with it.
	KeepsSums Features = "checksums"
)

// Relays is a member that answers OpRelay, OpCollect and OpAnswer, or a gateway that
// collects the commands which a member has for it.
const Relays Features = "relay"

// KeepsSnapshots is a gateway that heeds a view's SnapshotLayout. Any other would overwrite
// grains without copying them, and show the snapshots' space to its clients.
const KeepsSnapshots Features = "snapshots"

// KnowsWitness is a gateway that heeds a view's Witness, and a member that can be one.
const KnowsWitness Features = "witness"

// UnfinishedClone is needed by a clone from its creation until it holds all its data. Only the
// gateway that fills it has this, so no other serves a part of the copy for the whole.
const UnfinishedClone Features = "unfinished-clone"

// What this release can do.
const (
	MemberFeatures  = WholeViews + "," + TellsRanges + "," + NotesReplacement + "," + KeepsSums + "," + Relays + "," + KnowsWitness
	GatewayFeatures = KeepsSnapshots + "," + KeepsLimits + "," + Relays + "," + KnowsWitness + "," + KeepsAssignment + "," + KeepsProperties
)

func (f Features) names() []string {
	return strings.FieldsFunc(string(f), func(r rune) bool { return r == ',' })
}

// Lacks returns the names in needed that f does not have.
func (f Features) Lacks(needed Features) Features {
	have := f.names()
	missing := slices.DeleteFunc(needed.names(), func(name string) bool { return slices.Contains(have, name) })
	return Features(strings.Join(missing, ","))
}

// Has reports whether f has all the names in needed.
func (f Features) Has(needed Features) bool { return f.Lacks(needed) == "" }

// With returns the union.
func (f Features) With(more Features) Features {
	return Features(strings.Join(append(f.names(), f.Lacks(more).names()...), ","))
}

// Without returns the difference.
func (f Features) Without(others Features) Features { return others.Lacks(f) }

// needGateway sets whether the view keeps away the gateways that lack a feature. The setter of
// each field that an older gateway would ignore or drop calls it.
func (v *View) needGateway(feature Features, needed bool) {
	if needed {
		v.GatewayNeeds = v.GatewayNeeds.With(feature)
	} else {
		v.GatewayNeeds = v.GatewayNeeds.Without(feature)
	}
}
