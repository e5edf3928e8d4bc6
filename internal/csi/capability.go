package csi

import (
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
)

// The file systems that a volume can have.
const (
	Ext4 = "ext4"
	XFS  = "xfs"
)

// Access is a volume capability that the driver supports.
type Access struct {
	// Block is true for a raw block volume, which has neither FSType nor MountFlags.
	Block bool
	// FSType is [Ext4] or [XFS], or empty if the caller leaves the choice to the driver.
	FSType     string
	MountFlags []string
	// Shared says that several hosts may use the volume at once.
	Shared   bool
	ReadOnly bool
}

// ParseAccess fails with the code InvalidArgument for a capability that is missing or not supported.
func ParseAccess(capability *spec.VolumeCapability) (Access, error) {
	if capability == nil {
		return Access{}, Invalidf("the volume capability is missing")
	}
	a := Access{
		Block:      capability.GetBlock() != nil,
		FSType:     strings.ToLower(strings.TrimSpace(capability.GetMount().GetFsType())),
		MountFlags: capability.GetMount().GetMountFlags(),
	}
	switch mode := capability.GetAccessMode().GetMode(); mode {
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
		spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER,
		spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:
		a.ReadOnly = true
	case spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
		a.Shared = true
		a.ReadOnly = true
	case spec.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
		spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		a.Shared = true
	default:
		return Access{}, Invalidf("the volume capability has no known access mode, but %s", mode)
	}
	switch {
	case a.Block:
		return a, nil
	case capability.GetMount() == nil:
		return Access{}, Invalidf("the volume capability has no access type; ask for a block volume or a mount")
	case a.Shared:
		return Access{}, Invalidf("a file system can be mounted on only one node at a time; use ReadWriteOnce, or volumeMode: Block")
	case a.FSType != "" && a.FSType != Ext4 && a.FSType != XFS:
		return Access{}, Invalidf("the file system %.40q is not supported; use %s or %s", a.FSType, Ext4, XFS)
	}
	return a, nil
}
