package controller

import (
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// order is a request for a volume that has passed its checks.
type order struct {
	pool   string
	class  class
	sizes  sizeRange
	least  int64
	source source
	near   string // the zone that Kubernetes prefers, as a label has it
}

// source is what a volume is a copy of. The zero value stands for an empty volume.
type source struct {
	volume   csi.VolumeID
	snapshot string // or "" for the volume as it is now
}

func parseOrder(r *spec.CreateVolumeRequest) (o order, err error) {
	if err := csi.CheckName(r.GetName()); err != nil {
		return o, err
	}
	o.pool = csi.PoolName(r.GetName())
	accesses, err := parseAccesses(r.GetVolumeCapabilities())
	if err != nil {
		return o, err
	}
	o.least = leastFor(accesses)
	if len(r.GetMutableParameters()) > 0 {
		return o, csi.Invalidf("this driver has no mutable parameters; leave out the VolumeAttributesClass")
	}
	o.class, err = parseClass(r.GetParameters())
	if err != nil {
		return o, err
	}
	o.sizes, err = parseRange(r.GetCapacityRange())
	if err != nil {
		return o, err
	}
	if preferred := r.GetAccessibilityRequirements().GetPreferred(); len(preferred) > 0 {
		o.near = preferred[0].GetSegments()[csi.ZoneKey]
	}
	o.source, err = parseSource(r.GetVolumeContentSource())
	return o, err
}

func parseAccesses(capabilities []*spec.VolumeCapability) (accesses []csi.Access, err error) {
	if len(capabilities) == 0 {
		return nil, csi.Invalidf("the volume capabilities are missing")
	}
	for _, capability := range capabilities {
		a, err := csi.ParseAccess(capability)
		if err != nil {
			return nil, err
		}
		accesses = append(accesses, a)
	}
	return accesses, nil
}

func parseSource(content *spec.VolumeContentSource) (source, error) {
	switch {
	case content == nil:
		return source{}, nil
	case content.GetSnapshot() != nil:
		id, err := csi.ParseSnapshotID(content.GetSnapshot().GetSnapshotId())
		return source{volume: id.Volume, snapshot: id.Name}, err
	case content.GetVolume() != nil:
		id, err := csi.ParseVolumeID(content.GetVolume().GetVolumeId())
		return source{volume: id}, err
	}
	return source{}, csi.Invalidf("the content source names neither a snapshot nor a volume")
}

func (s source) isEmpty() bool { return s == source{} }

func (s source) isVolume() bool { return !s.isEmpty() && s.snapshot == "" }

// String returns the form of sourceProperty.
func (s source) String() string {
	switch {
	case s.isEmpty():
		return ""
	case s.isVolume():
		return s.volume.String()
	}
	return csi.SnapshotID{Volume: s.volume, Name: s.snapshot}.String()
}

// contentSource is the inverse of parseSource and String.
func contentSource(id string) *spec.VolumeContentSource {
	switch {
	case id == "":
		return nil
	case strings.Contains(id, "@"):
		snapshot := &spec.VolumeContentSource_SnapshotSource{SnapshotId: id}
		return &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Snapshot{Snapshot: snapshot}}
	}
	volume := &spec.VolumeContentSource_VolumeSource{VolumeId: id}
	return &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Volume{Volume: volume}}
}

// properties returns those with which the pool is made.
func (o order) properties() map[string]string {
	return map[string]string{
		stateProperty:  string(stateCreating),
		classProperty:  o.class.digest(),
		sourceProperty: o.source.String(),
		budgetProperty: o.class.budget.String(),
	}
}

// checkMetBy fails with the code AlreadyExists if a volume of the order's name is not what it asks for.
func (o order) checkMetBy(v volume) error {
	refuse := func(format string, args ...any) error {
		return status.Errorf(codes.AlreadyExists, "volume "+o.pool+" exists already, "+format+"; choose another name", args...)
	}
	switch {
	case !o.sizes.has(v.Size):
		return refuse("with another size, %d bytes", v.Size)
	case v.Properties[sourceProperty] != o.source.String():
		return refuse("from another source, %q", v.Properties[sourceProperty])
	case v.Properties[classProperty] != o.class.digest():
		return refuse("with other parameters")
	}
	return nil
}
