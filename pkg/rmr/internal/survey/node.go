package survey

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Node is a storage node at one address. Which member it holds, if any, only the
// identity of its store says, since disks get moved.
type Node struct {
	Link *link.Link
	// Store is the last one seen there.
	Store wire.ID
	// Held says that this gateway may be the store's holder, and must release it.
	Held     bool
	Activity link.Activity
	// HeardAt is the tick of its last answer to a control call.
	HeardAt int64

	named    bool   // by the user
	progress uint64 // as it last reported

	probing  bool
	answered uint64 // the directory's count of probes when its last one ended
	report   *wire.Report
	err      error
}

// NoteProgress takes in an answer to a question from tick asked. It dates the disk's
// progress by the question, since an answer that comes late is old news.
func (n *Node) NoteProgress(progress uint64, asked, now int64) {
	n.HeardAt = now
	if progress != n.progress {
		n.progress = progress
		n.Activity.NoteDisk(asked)
	}
}

// Probed reports whether a probe of the node has ever ended.
func (n *Node) Probed() bool { return n.answered != 0 }

func (n *Node) lacksStore() bool { return wire.CodeOf(n.err) == wire.NoStore }

// knowsNothing tells a node that has no store of the pool from one whose store is not usable.
func (n *Node) knowsNothing() bool {
	return n.lacksStore() && n.err.Error() == wire.NoStoreOfPool
}

// hasUnusableStore reports whether the node has a store that it cannot read now, as when its disk is missing.
func (n *Node) hasUnusableStore() bool {
	_, ofAnotherPool := errors.AsType[otherPool](n.err)
	return wire.IsRefusal(n.err) && !n.knowsNothing() && !ofAnotherPool
}

// trouble says why the node has not led to the member that should be there, and
// whether it did answer.
func (n *Node) trouble() (why string, answered bool) {
	switch {
	case n.err != nil:
		return n.err.Error(), wire.IsRefusal(n.err)
	case n.probing:
		return "no answer yet", false
	case n.report.State.View.ID.IsZero():
		return "its store was never finished; run create again, or replace the member", true
	}
	return "the store there is not this member's; check the address, or replace the member", true
}

// SameNode reports whether two lists of paths have a host and port in common.
func SameNode(a, b string) bool {
	if a == b {
		return true
	}
	as, _ := rtrs.ParsePaths(a)
	bs, _ := rtrs.ParsePaths(b)
	return slices.ContainsFunc(as, func(x rtrs.Addr) bool {
		return slices.ContainsFunc(bs, func(y rtrs.Addr) bool { return x.Host == y.Host && x.Port == y.Port })
	})
}

// RecordedForm returns the address that a view records. It has no sources, since each
// peer dials from its own.
func RecordedForm(paths []rtrs.Addr) (string, error) {
	var bare []rtrs.Addr
	for _, a := range paths {
		a.Source = ""
		if !slices.Contains(bare, a) {
			bare = append(bare, a)
		}
	}
	addr := rtrs.FormatPaths(bare)
	if len(addr) > wire.MaxAddr {
		return "", fmt.Errorf("a member's addresses can take at most %d bytes together", wire.MaxAddr)
	}
	return addr, nil
}
