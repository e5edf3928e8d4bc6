// Package rmr is the gateway's side of a replicated pool: it creates pools,
// assembles them from their members, and sends each write to all of them at
// once. It keeps nothing on disk. It knows nothing of NBD or verbs; package node
// is the other side.
//
// A [Client] holds the sessions to storage nodes, and a [Pool] is one open pool.
// docs/replication.md gives the promises, and the rules that keep them.
//
// This package is only the public face. The work is done under internal/, by
// datapath (requests), control (views), survey (finding members), plan (decisions),
// snapshot and copier.
package rmr

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// ID is the identity of a pool or a store.
type ID [16]byte

// String returns 32 hexadecimal digits.
func (id ID) String() string { return wire.ID(id).String() }

// MarshalText returns the form of String.
func (id ID) MarshalText() ([]byte, error) { return wire.ID(id).MarshalText() }

// UnmarshalText is the inverse of MarshalText.
func (id *ID) UnmarshalText(text []byte) error { return (*wire.ID)(id).UnmarshalText(text) }

// CheckName refuses a pool name that is unsafe in a path, a unit name, a metric
// label or a log line.
func CheckName(name string) error { return wire.CheckName(name) }

// The errors with which a pool ends.
var (
	// ErrHeld means that another gateway is serving the pool.
	ErrHeld = plan.ErrHeld
	// ErrFenced means that another gateway has served the pool since this one did.
	ErrFenced = plan.ErrFenced
	// ErrDataLost means that writes that were acknowledged, but not flushed, may be gone.
	ErrDataLost = plan.ErrDataLost
	// ErrUnsupported means that the pool needs a feature which this release lacks.
	ErrUnsupported = plan.ErrUnsupported
	// ErrUnfinishedClone means that [Client.Clone] is still filling the pool, or was cut short.
	ErrUnfinishedClone = plan.ErrUnfinished
	// ErrClosed means that the pool was closed. A write that fails with it may
	// have been applied, in whole or in part.
	ErrClosed = control.ErrClosed
)

// The errors of single requests, beside those above, syscall.ENOSPC and syscall.EIO.
var (
	// ErrRange means that a request reaches beyond the end of the pool.
	ErrRange = datapath.ErrRange
	// ErrUnavailable means that too few members were up for PoolConfig.WaitTimeout.
	ErrUnavailable = control.ErrUnavailable
)

// The errors of commands.
var (
	// ErrNoPool means that all the named nodes have answered, and none has the pool.
	ErrNoPool = survey.ErrNoPool
	// ErrRecoveryNeedless means that the pool can serve without a recovery, so none was made.
	ErrRecoveryNeedless = control.ErrNeedless
)
