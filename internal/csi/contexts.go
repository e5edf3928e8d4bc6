package csi

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Kubernetes stores the contexts, so these keys never change.
const (
	transportKey = "transport"
	membersKey   = "members"
	sharedKey    = "shared"
	readOnlyKey  = "readOnly"
)

// VolumeContext is what the node plugin is told of a volume, for all its life.
type VolumeContext struct {
	// Transport is for the paths that name none themselves.
	Transport rtrs.Scheme
}

// ParseTransport takes auto, tcp or rdma. An empty text means auto.
func ParseTransport(text string) (rtrs.Scheme, error) {
	switch scheme := rtrs.Scheme(strings.ToLower(strings.TrimSpace(text))); scheme {
	case rtrs.SchemeAuto, "auto":
		return rtrs.SchemeAuto, nil
	case rtrs.SchemeTCP, rtrs.SchemeRDMA:
		return scheme, nil
	}
	return "", fmt.Errorf("%.40q is not a transport; use auto, tcp or rdma", text)
}

// Map returns the form that CSI carries.
func (c VolumeContext) Map() map[string]string {
	if c.Transport == rtrs.SchemeAuto {
		return nil
	}
	return map[string]string{transportKey: string(c.Transport)}
}

// ParseVolumeContext overlooks the keys that Kubernetes adds. It fails with the code InvalidArgument.
func ParseVolumeContext(m map[string]string) (VolumeContext, error) {
	transport, err := ParseTransport(m[transportKey])
	if err != nil {
		return VolumeContext{}, Invalidf("the volume context: %v", err)
	}
	return VolumeContext{Transport: transport}, nil
}

// Over returns the members with the volume's transport.
func (c VolumeContext) Over(members [][]rtrs.Addr) [][]rtrs.Addr {
	var all [][]rtrs.Addr
	for _, member := range members {
		var paths []rtrs.Addr
		for _, path := range member {
			if path.Scheme == rtrs.SchemeAuto {
				path.Scheme = c.Transport
			}
			if !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
		all = append(all, paths)
	}
	return all
}

// MemberList has the paths of each member. Its text has each as the flag --member takes it, with spaces between them.
type MemberList [][]rtrs.Addr

func (l MemberList) String() string {
	var members []string
	for _, paths := range l {
		members = append(members, rtrs.FormatPaths(paths))
	}
	return strings.Join(members, " ")
}

// MarshalText never fails.
func (l MemberList) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText replaces the list.
func (l *MemberList) UnmarshalText(text []byte) error {
	var members MemberList
	for member := range strings.FieldsSeq(string(text)) {
		paths, err := rtrs.ParsePaths(member)
		if err != nil {
			return err
		}
		members = append(members, paths)
	}
	*l = members
	return nil
}

// PublishContext is what the node plugin is told when a volume is published to its host.
type PublishContext struct {
	// Members are those that the pool had then, with its witness.
	Members [][]rtrs.Addr
	// Shared says that other hosts may be assigned the pool too.
	Shared   bool
	ReadOnly bool
}

// Map returns the form that CSI carries.
func (c PublishContext) Map() map[string]string {
	return map[string]string{
		membersKey:  MemberList(c.Members).String(),
		sharedKey:   strconv.FormatBool(c.Shared),
		readOnlyKey: strconv.FormatBool(c.ReadOnly),
	}
}

// ParsePublishContext fails with the code InvalidArgument.
func ParsePublishContext(m map[string]string) (c PublishContext, err error) {
	var members MemberList
	if err := members.UnmarshalText([]byte(m[membersKey])); err != nil {
		return PublishContext{}, Invalidf("the publish context: %v", err)
	}
	c.Members = members
	if len(c.Members) == 0 {
		return PublishContext{}, Invalidf("the publish context names no member; publish the volume to this node first")
	}
	c.Shared, err = publishedFlag(m, sharedKey)
	if err != nil {
		return PublishContext{}, err
	}
	c.ReadOnly, err = publishedFlag(m, readOnlyKey)
	if err != nil {
		return PublishContext{}, err
	}
	return c, nil
}

func publishedFlag(m map[string]string, key string) (bool, error) {
	value, err := strconv.ParseBool(m[key])
	if err != nil {
		return false, Invalidf("the publish context: %s is %.40q, and must be true or false", key, m[key])
	}
	return value, nil
}
