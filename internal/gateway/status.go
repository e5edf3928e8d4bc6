package gateway

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Status is what `rmr-nbd status --json` prints for a pool.
type Status struct {
	rmr.Status
	// ServedHere says that a gateway on this host offers the pool to clients, and answers their I/O.
	ServedHere bool     `json:"served_here"`
	Gateway    *Process `json:"gateway,omitempty"` // nil unless it is on this host
	// RemoteGateway is the holder on another host, if the status has been relayed from there.
	RemoteGateway *Process `json:"remote_gateway,omitempty"`
}

// Process says how a gateway offers a pool.
type Process struct {
	PID      int           `json:"pid"`
	Listen   []listen.Addr `json:"listen"`
	Device   string        `json:"device,omitempty"`
	ReadOnly bool          `json:"read_only"`
	// Snapshots are those that it serves as kernel devices.
	Snapshots []AttachedSnapshot `json:"attached_snapshots,omitempty"`
	// Command says that the process is not `serve`, but a command that holds the pool while it runs.
	Command bool `json:"command,omitempty"`
	// Migratable says that it hands the pool over when it is asked, and HandOvers how often it has.
	Migratable bool   `json:"migratable,omitempty"`
	HandOvers  uint64 `json:"handovers,omitempty"`
}

// Serving reports whether the pool answers I/O.
func (s Status) Serving() bool { return s.State == rmr.Healthy || s.State == rmr.Degraded }

func (s Status) isServedHere() bool { return s.Serving() && s.Gateway != nil && !s.Gateway.Command }

// rollbackIsStuck reports whether the pool waits for that alone.
func (s Status) rollbackIsStuck() bool { return s.Snapshots != nil && s.Snapshots.RollbackStuck }

// Ended reports whether the gateway will never serve the pool again.
func (s Status) Ended() bool { return s.State == rmr.Fenced || s.State == rmr.Failed }

// MemberAddrs returns the paths of each member.
func (s Status) MemberAddrs() [][]rtrs.Addr {
	var all [][]rtrs.Addr
	for _, m := range s.Members {
		if paths, err := rtrs.ParsePaths(m.Address); err == nil {
			all = append(all, paths)
		}
	}
	return all
}

// DataMembers returns the members other than the witness.
func (s Status) DataMembers() []rmr.MemberStatus {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m rmr.MemberStatus) bool { return m.Witness })
}

// Witness returns the member that holds no data, or one with the id 0.
func (s Status) Witness() rmr.MemberStatus {
	for _, m := range s.Members {
		if m.Witness {
			return m
		}
	}
	return rmr.MemberStatus{}
}

// Summary is the state in one line.
func (s Status) Summary() string {
	if !s.Serving() {
		return s.whyNotServing()
	}
	line := fmt.Sprintf("pool %s: %s, %d of %d copies", s.Pool, s.State, s.Copies, len(s.DataMembers()))
	for _, m := range s.Members {
		switch {
		case m.Witness && m.State != rmr.MemberNormal:
			line += fmt.Sprintf(", member %d (the witness) %s", m.ID, m.State)
		case m.State != rmr.MemberNormal:
			line += fmt.Sprintf(", member %d %s", m.ID, m.State)
		case m.Slow:
			line += fmt.Sprintf(", member %d slow", m.ID)
		}
	}
	return line
}

// whyNotServing names the pool and its state once each, although a reason may begin with them.
func (s Status) whyNotServing() string {
	pool := "pool " + s.Pool + ": "
	reason := strings.TrimPrefix(s.Reason, pool)
	if strings.HasPrefix(reason, string(s.State)) {
		return pool + reason
	}
	return strings.TrimSuffix(pool+string(s.State)+": "+reason, ": ")
}

func (v *volume) status() Status {
	if v.earlierEnd != nil {
		return v.earlierEnd.status()
	}
	p := &Process{PID: os.Getpid(), Listen: v.front.bound(), ReadOnly: v.config.ReadOnly, Command: v.config.holdsOnly()}
	p.Snapshots = v.snapshotDevices.status()
	p.Migratable = v.config.Migratable
	p.HandOvers = v.handOvers()
	p.Device = v.device.path()
	s := Status{Status: v.poolStatus(), Gateway: p}
	if s.Holder != "" && !s.Standby { // A standby has the holder's whole name from the members.
		s.Holder = holderName(s.Holder)
	}
	switch {
	case v.lifecycle.hasFailed() && !v.lifecycle.isFinal():
		s.State = rmr.Failed
		s.Reason = strings.TrimPrefix(v.lifecycle.err.Error(), "pool "+v.config.Name+": ")
		s.Standby = false
	case v.lifecycle.stopping.Load() && s.State != rmr.Fenced:
		s.State = rmr.Waiting
		s.Reason = ErrStopping.Error()
	case s.Serving() && !v.lifecycle.offered.Load():
		// Whoever waits for a healthy pool goes on to use its socket or device.
		s.State = rmr.Waiting
		s.Reason = "the gateway is opening its socket or device"
	}
	s.ServedHere = s.isServedHere()
	return s
}

func (g *Gateway) health() error {
	var problems []error
	all := g.Status()
	if len(all) == 0 && !g.config.Dynamic {
		return errors.New("no pool is served")
	}
	for _, s := range all {
		if !s.Serving() && !s.Standby {
			problems = append(problems, errors.New(s.Summary()))
		}
	}
	return errors.Join(problems...)
}
