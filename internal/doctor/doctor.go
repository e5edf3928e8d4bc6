// Package doctor checks whether this host can serve pools, and gives each
// finding its cure. It changes nothing, and knows nothing of printing.
package doctor

import (
	"context"
	"slices"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Level says how much a finding matters.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Note    Level = "note"    // something is missing that these pools do without
	Warning Level = "warning" // the pool works, and may run into trouble
	Problem Level = "problem"
)

// Finding is the result of one check. All but [OK] have a cure.
type Finding struct {
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Text    string `json:"finding"`
	Cure    string `json:"cure,omitempty"`
}

// Pool is what is known of a pool. Without a name it is just a set of nodes.
type Pool struct {
	Name     string
	Members  [][]rtrs.Addr
	File     string     // the config file, if Members came from there
	Served   rmr.Status // from this host's gateway, or zero
	Device   bool       // it is to be attached as /dev/nbdX
	KeyFiles []string
	Flags    string               // what a suggested command needs in order to find the pool, each flag after a space
	Client   gateway.ClientConfig // without keys
}

// Examine checks the host, and then each pool.
func Examine(ctx context.Context, pools []Pool) []Finding {
	var n needs
	for _, p := range pools {
		n.device = n.device || p.Device
		n.rdma = n.rdma || slices.ContainsFunc(slices.Concat(p.Members...), func(a rtrs.Addr) bool { return a.Scheme == rtrs.SchemeRDMA })
	}
	findings := probeHost().judge(n)
	for _, p := range pools {
		findings = append(findings, p.examine(ctx)...)
	}
	return findings
}

func fine(subject, text string) Finding { return Finding{Level: OK, Subject: subject, Text: text} }

func lack(needed bool, subject, text, cure string) Finding {
	if needed {
		return Finding{Problem, subject, text, cure}
	}
	return Finding{Note, subject, text, cure}
}
