package controller

import (
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// tokenPrefix and the id of a page's last entry make the token for the next page. So
// no entry is missed or repeated when others come and go, or the controller restarts.
const tokenPrefix = ">"

// pageRequest is a request for a list.
type pageRequest interface {
	GetMaxEntries() int32
	GetStartingToken() string
}

// page is a part of a list that is ordered by id.
type page struct {
	after string
	most  int // or 0 for all
}

func parsePage(r pageRequest) (page, error) {
	if r.GetMaxEntries() < 0 {
		return page{}, csi.Invalidf("max_entries is %d, and must not be negative", r.GetMaxEntries())
	}
	token := r.GetStartingToken()
	after, isOurs := strings.CutPrefix(token, tokenPrefix)
	if token != "" && !isOurs {
		return page{}, status.Errorf(codes.Aborted, "the token %.140q is not one of this driver's; start again without one", token)
	}
	return page{after: after, most: int(r.GetMaxEntries())}, nil
}

// cut returns the entries of a page, and the token for the next if there is one. It reorders all.
func cut[T any](p page, all []T, id func(T) string) (entries []T, next string) {
	entries = slices.DeleteFunc(all, func(e T) bool { return id(e) <= p.after })
	slices.SortFunc(entries, func(a, b T) int { return strings.Compare(id(a), id(b)) })
	if p.most == 0 || len(entries) <= p.most {
		return entries, ""
	}
	return entries[:p.most], tokenPrefix + id(entries[p.most-1])
}
