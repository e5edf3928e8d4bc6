package gateway

import (
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// The calls that a pool's control socket takes. An int is a member's id.
const (
	GetStatus    = control.Method[control.None, Status]("status")
	AwaitServing = control.Method[control.None, control.None]("await")
	ResetStats   = control.Method[control.None, control.None]("stats reset")
	Grow         = control.Method[int64, control.None]("grow")
	Set          = control.Method[Tuning, control.None]("set")
	PauseSync    = control.Method[bool, control.None]("sync pause")

	// GetRooms describes the disk of one node or, without paths, those of all members.
	GetRooms       = control.Method[[]rtrs.Addr, []rmr.Room]("rooms")
	WouldOverwrite = control.Method[[]rtrs.Addr, string]("member check")

	AddMember     = control.Method[[]rtrs.Addr, int]("member add")
	AddWitness    = control.Method[[]rtrs.Addr, int]("member add --witness")
	RemoveMember  = control.Method[int, control.None]("member remove")
	ReplaceMember = control.Method[MemberPaths, control.None]("member replace")
	DisableMember = control.Method[int, control.None]("member disable")
	EnableMember  = control.Method[int, control.None]("member enable")

	AddPath        = control.Method[MemberPaths, control.None]("path add")
	RemovePath     = control.Method[MemberPaths, control.None]("path remove")
	DisconnectPath = control.Method[MemberPaths, control.None]("path disconnect")
	ReconnectPath  = control.Method[MemberPaths, control.None]("path reconnect")

	Scrub        = control.Method[ScrubRequest, rmr.ScrubResult]("scrub")
	PlanRecovery = control.Method[int, string]("recover plan")
	Recover      = control.Method[int, control.None]("recover")

	// CheckUpgrade answers whether there is anything to upgrade, and fails if that cannot be done.
	CheckUpgrade = control.Method[control.None, bool]("upgrade check")
	Upgrade      = control.Method[control.None, rmr.ScrubResult]("upgrade")
)

// MemberPaths names a member and some paths.
type MemberPaths struct {
	Member int
	Paths  []rtrs.Addr
}

// Tuning changes the settings that are not nil.
type Tuning struct {
	MinCopies     *int
	SyncRate      *int64
	SyncDepth     *int
	Policy        *rtrs.Policy
	MaxReconnects *int
}

// ScrubRequest holds the choices of [rmr.ScrubConfig].
type ScrubRequest struct {
	Repair bool
	Trust  int
}
