// Package knockout names the clauses of the replication rules, so that a test can
// switch one off and see the simulator catch the harm. Without the build tag
// "knockout", [Off] is constantly false and the compiler removes every switch.
package knockout

import "slices"

// Rule is a clause. Its text starts with the rule of docs/replication.md to which
// it belongs, and says what happens when it is off.
type Rule string

// The gateway's clauses.
const (
	OverlapsWait        Rule = "write: overlapping requests do not wait"
	OverlapsKeepOrder   Rule = "write: a request passes a blocked one that it overlaps"
	AckAwaitsDrop       Rule = "write: acknowledged before the drop is committed"
	ViewNeedsW          Rule = "commit: fewer than W active members"
	JoinCopiesAllMaps   Rule = "join: the maps for others are not copied"
	QuorumSeesNewest    Rule = "assemble: any W members will do"
	LostCacheFailsDisk  Rule = "assemble: a lost cache is overlooked"
	SupersededIsFenced  Rule = "assemble: a superseded gateway goes on"
	OnlyAckedAreRetired Rule = "settle: writes in flight are retired"
	RefusedIsNotAcked   Rule = "space: a write that some refused is acknowledged"
	RefusedIsUndone     Rule = "space: a write that some refused is not undone"
	UndoNeedsUnchanged  Rule = "space: a write is undone although a member may have fetched it"
	DroppedMayPassOn    Rule = "space: a write counts as gone with the members that took it"
	MarkHasCount        Rule = "identity: an old image is trusted"
)

// The member's clauses.
const (
	IntentBeforeWrite    Rule = "apply: no intent before a write"
	WriteMarksAbsent     Rule = "apply: no marks for members that are out"
	OlderViewsRefused    Rule = "apply: older views are served"
	DropAddsTable        Rule = "drop: the table is not added to the map"
	JoinAddsDoubt        Rule = "join: the doubt is not added"
	RestartWidensDoubt   Rule = "join: the table is believed after a restart"
	JoinFlushes          Rule = "join: no flush"
	WriteAwaitsChunk     Rule = "sync: a write does not wait for its chunk"
	CheckpointFlushes    Rule = "sync: the map is cleared before the data is durable"
	SourceSharesDoubt    Rule = "assemble: the source keeps its doubt to itself"
	OlderWorkFinishes    Rule = "assemble: older work is not waited for"
	SettleFlushes        Rule = "settle: intent is cleared without a flush"
	StopSavesTable       Rule = "stop: the table is forgotten"
	FailureDropsTheCache Rule = "failure: the cache is kept"
	TruncatedHasNoVote   Rule = "identity: a truncated store is trusted"
	RefusedIntentRefuses Rule = "space: a write goes on without room for its intent"
)

// The clauses of early writes.
const (
	WholeBlocksDoNotWait   Rule = "early write: whole blocks wait for their chunk"
	WriteAwaitsFetch       Rule = "early write: it passes a fetch in flight"
	FetchSparesEarlyWrites Rule = "early write: a fetch overwrites it"
	RunsSpareEarlyWrites   Rule = "early write: the fetch of a run overwrites it"
	RefusedIsFetched       Rule = "early write: a refused one is not fetched"
)

// The clauses of the checksums.
const (
	ReadsAreChecked        Rule = "check: reads are not checked"
	HolesAreChecked        Rule = "check: a hole is believed"
	PartialWritesCheck     Rule = "check: a partial write vouches for the rest of its block"
	TableHasTwoCopies      Rule = "check: one copy of the table is believed"
	SettleSavesSums        Rule = "sums: intent is cleared before they are saved"
	CheckpointSavesSums    Rule = "sums: the own map is cleared before they are saved"
	CrashLeavesSumsUnsure  Rule = "sums: they are believed after a crash"
	BadIsClearedDurably    Rule = "mend: an overwritten bad block stays bad on the disk"
	BadStaysBad            Rule = "mend: a resync takes a bad block for good"
	SourceMendsFirst       Rule = "mend: a member does not ask for a good copy"
	RewriteSparesHeld      Rule = "rewrite: good blocks are written too"
	RewritePinsSums        Rule = "rewrite: a crash puts the sum in doubt"
	SourceAsksAlternates   Rule = "doubt: the source vouches for its own blocks"
	OnlyAlternatesOverrule Rule = "doubt: any member may overrule the source"
)

// The clauses for slow members.
const (
	ReadsAvoidSlow      Rule = "slow: reads do not go by latency"
	SlowIsRelative      Rule = "slow: a member is not compared with the others"
	SlowHasFloor        Rule = "slow: any wait counts as long"
	SlowMustLast        Rule = "slow: one stall is enough"
	ResyncIsExcused     Rule = "slow: a resync counts against a member"
	AsideNeedsDrag      Rule = "slow: set aside although few writes wait"
	AsideLeavesTwo      Rule = "slow: set aside down to one copy"
	AsideNeedsAllOthers Rule = "slow: aside although another member is out"
	NeededCopyReturns   Rule = "slow: kept aside when its copy is needed"
	ReturnNeedsTrial    Rule = "slow: taken back without a trial"
	RelapseWaitsLonger  Rule = "slow: taken back as soon after a relapse"
)

// The clauses that shorten the time with one copy.
const (
	SecondCopyIsUrgent Rule = "second copy: it waits like any resync"
	OutlineResolves    Rule = "skim: an outline describes unresolved chunks"
	SkimPunchesHoles   Rule = "skim: data stays where the peer has a hole"
	SkimComparesData   Rule = "skim: the data is not compared"
	SkimSumsData       Rule = "skim: equal data keeps its stale sums"
)

// The clauses of snapshots.
const (
	CopyIsDurable          Rule = "copy: its record does not wait until it is durable"
	RecordIsDurable        Rule = "copy: the overwrite does not wait until the record is durable"
	ZeroingCopies          Rule = "copy: a zeroing needs none"
	TrimSparesSnapshots    Rule = "copy: a trim takes what a snapshot shares"
	HeldRequestsKeepOrder  Rule = "copy: a request passes a held one that it overlaps"
	SnapshotPausesWrites   Rule = "take: writes go on"
	SnapshotDrainsWrites   Rule = "take: writes in flight are not waited for"
	SnapshotFlushes        Rule = "take: no flush"
	SnapshotReadKeepsOrder Rule = "snapshot read: an overwrite passes it"
	RequestsAwaitIndex     Rule = "index: requests do not wait until it is loaded"
	FailedRecordIsErased   Rule = "index: a record whose write failed is left"
	HeadComesLast          Rule = "index: a head does not wait for its checkpoint"
	CheckpointCatchesUp    Rule = "index: a checkpoint lacks the commits since it began"
	DeletionIsDurable      Rule = "delete: cells are freed before it is durable"
	OlderSnapshotInherits  Rule = "delete: an older snapshot loses what it shared"
	RollbackIsJournalled   Rule = "rollback: it begins before its record is durable"
	RequestsAwaitRollback  Rule = "rollback: requests do not wait for it"
	RollbackCopies         Rule = "rollback: newer snapshots get no copies"
	RollbackIsDurable      Rule = "rollback: it ends before its writes are durable"
	GrowthMovesCells       Rule = "growth: cells in the way are not moved"
	GrowthZeroes           Rule = "growth: the new range is not zeroed"
	GrowthIsDurable        Rule = "growth: the new range is shown before its zeros are durable"
)

// The clauses for more than one compute host.
const (
	WitnessStoresDrop      Rule = "witness: a member goes on alone without it"
	WitnessStoresFirstView Rule = "witness: an assembly does not give it the view"
	WitnessKeepsPromise    Rule = "witness: it takes a view of an older epoch"
	AloneCannotStart       Rule = "witness: a member starts alone without it"
	StandbyWaitsForSilence Rule = "standby: it takes the pool from a live holder"
	StandbyGivesWay        Rule = "standby: it keeps its members after a failed attempt"
	ResumeChecksAttachment Rule = "resume: the host's name is enough"
	HandOverFlushes        Rule = "hand-over: the holder lets go without a flush"
	HandOverIsDirected     Rule = "hand-over: any standby may take the pool"
	IdleTakesNothing       Rule = "hand-over: a gateway without requests takes the pool"
	OnlyAssigneeServes     Rule = "assign: a host serves although it is not assigned"
	AssignmentNeedsQuorum  Rule = "assign: a stale member's view decides"
	AssigneeKeepsPool      Rule = "assign: a command takes the pool from a host that is away"
	EvictsOnlyOne          Rule = "assign: an eviction takes the pool from any host"
)

// The clauses for clients that stay connected while other gateways serve.
const (
	ClientsKeepTimeline     Rule = "timeline: clients outlive another gateway's recovery"
	OwnRecoveryFailsClients Rule = "timeline: clients outlive their own gateway's recovery"
)

// IntentCoversRegion is the clause of an intent map that is stored with a bit for each region.
const IntentCoversRegion Rule = "apply: stored intent falls short of its region"

// Rules lists the clauses whose loss the simulator must catch.
var Rules = slices.Concat(replicationRules, SnapshotRules, HostRules)

// HostRules lists those that only a schedule with several compute hosts can show.
var HostRules = []Rule{
	WitnessStoresDrop, WitnessStoresFirstView, WitnessKeepsPromise, AloneCannotStart, StandbyWaitsForSilence, StandbyGivesWay,
	ResumeChecksAttachment, HandOverFlushes, HandOverIsDirected, IdleTakesNothing, ClientsKeepTimeline, OwnRecoveryFailsClients,
	OnlyAssigneeServes, AssignmentNeedsQuorum, AssigneeKeepsPool, EvictsOnlyOne,
}

var replicationRules = []Rule{
	OverlapsWait, AckAwaitsDrop, ViewNeedsW, JoinCopiesAllMaps, QuorumSeesNewest, LostCacheFailsDisk, SupersededIsFenced,
	OnlyAckedAreRetired, RefusedIsNotAcked, RefusedIsUndone, MarkHasCount, OverlapsKeepOrder, UndoNeedsUnchanged, DroppedMayPassOn,

	IntentBeforeWrite, WriteMarksAbsent, OlderViewsRefused, DropAddsTable, JoinAddsDoubt, RestartWidensDoubt, JoinFlushes,
	WriteAwaitsChunk, CheckpointFlushes, SourceSharesDoubt, OlderWorkFinishes, SettleFlushes, StopSavesTable, FailureDropsTheCache,
	TruncatedHasNoVote, RefusedIntentRefuses,

	WholeBlocksDoNotWait, WriteAwaitsFetch, FetchSparesEarlyWrites, RunsSpareEarlyWrites, RefusedIsFetched,

	ReadsAreChecked, HolesAreChecked, PartialWritesCheck, TableHasTwoCopies, SettleSavesSums, CheckpointSavesSums,
	CrashLeavesSumsUnsure, BadIsClearedDurably, BadStaysBad, SourceMendsFirst, SourceAsksAlternates, OnlyAlternatesOverrule,
	RewriteSparesHeld, RewritePinsSums,

	ReadsAvoidSlow, SlowIsRelative, SlowHasFloor, SlowMustLast, ResyncIsExcused, AsideNeedsDrag, AsideLeavesTwo, NeededCopyReturns,
	AsideNeedsAllOthers, ReturnNeedsTrial, RelapseWaitsLonger,
	SecondCopyIsUrgent, OutlineResolves, SkimPunchesHoles, SkimComparesData, SkimSumsData,
	IntentCoversRegion,
}

// SnapshotRules matter only in schedules with snapshots.
var SnapshotRules = []Rule{
	CopyIsDurable, RecordIsDurable, ZeroingCopies, TrimSparesSnapshots, HeldRequestsKeepOrder,
	SnapshotPausesWrites, SnapshotDrainsWrites, SnapshotFlushes, SnapshotReadKeepsOrder,
	RequestsAwaitIndex, FailedRecordIsErased, HeadComesLast, CheckpointCatchesUp, DeletionIsDurable, OlderSnapshotInherits,
	RollbackIsJournalled, RequestsAwaitRollback, RollbackCopies, RollbackIsDurable, GrowthMovesCells, GrowthZeroes, GrowthIsDurable,
}

// Variable is the environment variable that holds the text of the clause to switch off.
const Variable = "RMR_KNOCKOUT"
