package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// pathTable is left out of a survey, whose paths have carried only the survey.
func (sc screen) pathTable(t cli.Table, s gateway.Status) {
	if s.Gateway == nil && s.RemoteGateway == nil && !sc.paths {
		return
	}
	t.Line("")
	t.Row("MEMBER", "PATH", "STATE", "VIA", "REQUESTS", "SENT", "RECEIVED", "LATENCY")
	for _, m := range s.Members {
		for _, p := range m.Paths {
			state := p.State
			if p.Up && p.Standby {
				state = "standby"
			}
			t.Row(memberName(m), p.Addr, state, via(p), fmt.Sprint(p.Requests), size.Format(int64(p.BytesSent)), size.Format(int64(p.BytesReceived)), cli.LatencyCell(p))
		}
	}
}

func via(p rtrs.PathStats) string {
	switch {
	case p.Device != "":
		return fmt.Sprintf("%s %s/%d", p.Transport, p.Device, p.DevicePort)
	case p.Encrypted:
		return string(p.Transport) + "+tls"
	}
	return cmp.Or(string(p.Transport), "-")
}

// repeatsMember reports whether a path's cause would say nothing new. A member with a
// single path that is down is out for that cause, be it worded for an earlier attempt.
func repeatsMember(m rmr.MemberStatus, p rtrs.PathStats) bool {
	onlyPathIsDown := len(m.Paths) == 1 && !p.Up && m.Reason != ""
	return onlyPathIsDown || strings.Contains(m.Reason, p.Reason)
}

func pathDetails(p rtrs.PathStats) []string {
	lines := []string{
		fmt.Sprintf("  from %s to %s; connections %d, round trip %s", cmp.Or(p.Local, "-"), cmp.Or(p.Remote, "-"), p.Connections, p.RoundTrip.Round(time.Microsecond)),
		fmt.Sprintf("  replies %d, in flight %d, failovers %d, reconnects %d, failed reconnects %d", p.Replies, p.InFlight, p.Failovers, p.Reconnects, p.FailedReconnects),
		fmt.Sprintf("  completions for each poll: mean %.1f, most %d", float64(p.Completions)/float64(max(p.Polls, 1)), p.MaxCompletions),
	}
	for _, b := range p.Latency {
		lines = append(lines, fmt.Sprintf("  latency under %s: %d", b.Below, b.Count))
	}
	for _, name := range slices.Sorted(maps.Keys(p.DeviceCounters)) {
		lines = append(lines, fmt.Sprintf("  %s %s: %d", p.Device, name, p.DeviceCounters[name]))
	}
	return lines
}
