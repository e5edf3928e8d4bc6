package csi

import (
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// VolumeID names a volume, as POOL:ID. A pool is that volume only if its id
// agrees too, so a later pool of the same name is never taken for it.
type VolumeID struct {
	Pool string
	ID   rmr.ID
}

func (v VolumeID) String() string { return v.Pool + ":" + v.ID.String() }

// ParseVolumeID fails with the code InvalidArgument if the text is empty, and
// with NotFound if the driver cannot have made it.
func ParseVolumeID(text string) (VolumeID, error) {
	if err := Required("volume id", text); err != nil {
		return VolumeID{}, err
	}
	pool, digits, _ := strings.Cut(text, ":")
	v := VolumeID{Pool: pool}
	err := v.ID.UnmarshalText([]byte(digits))
	if err != nil || rmr.CheckName(pool) != nil || v.ID == (rmr.ID{}) || v.String() != text {
		return VolumeID{}, status.Errorf(codes.NotFound, "there is no volume %.140q: the id of one has the form POOL:ID", text)
	}
	return v, nil
}

// SnapshotID names a snapshot, as POOL:ID@NAME.
type SnapshotID struct {
	Volume VolumeID
	Name   string // as [SnapshotName] returns it
}

func (s SnapshotID) String() string { return s.Volume.String() + "@" + s.Name }

// ParseSnapshotID fails as [ParseVolumeID] does.
func ParseSnapshotID(text string) (SnapshotID, error) {
	if err := Required("snapshot id", text); err != nil {
		return SnapshotID{}, err
	}
	before, name, _ := strings.Cut(text, "@")
	volume, err := ParseVolumeID(before)
	if err != nil || !IsSnapshotName(name) {
		return SnapshotID{}, status.Errorf(codes.NotFound, "there is no snapshot %.140q: the id of one has the form POOL:ID@csi-NAME", text)
	}
	return SnapshotID{Volume: volume, Name: name}, nil
}

const (
	nodePrefix = "rmr:"
	// MaxHost is the longest name of a Kubernetes node, and of a pool's assignee.
	MaxHost = 253
)

// NodeID returns the id by which CSI knows a host. The controller has no list
// of hosts, so the form is all that tells it that a node plugin has reported the id.
func NodeID(host string) string { return nodePrefix + host }

// ParseNodeID returns the host, and fails as [ParseVolumeID] does.
func ParseNodeID(text string) (host string, err error) {
	if err := Required("node id", text); err != nil {
		return "", err
	}
	host, isOurs := strings.CutPrefix(text, nodePrefix)
	isUnprintable := func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }
	if !isOurs || host == "" || len(host) > MaxHost || strings.ContainsFunc(host, isUnprintable) {
		return "", status.Errorf(codes.NotFound, "there is no node %.140q: a node plugin reports its id as %sNAME", text, nodePrefix)
	}
	return host, nil
}
