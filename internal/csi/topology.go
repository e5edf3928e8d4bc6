package csi

import (
	"regexp"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
)

// ZoneKey is the driver's only key of topology, and so a label of each node.
//
// Every host reaches every volume, so a zone never restricts where a pod runs.
// It only draws one copy of a new volume to the zone of its first pod.
const ZoneKey = "topology." + DriverName + "/zone"

var segmentValue = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$`)

// ZoneValue returns the zone itself, or its hash if a label cannot hold it.
func ZoneValue(zone string) string {
	if segmentValue.MatchString(zone) {
		return zone
	}
	return hashed(zone)
}

// Topology describes a host in a zone.
func Topology(zone string) *spec.Topology {
	return &spec.Topology{Segments: map[string]string{ZoneKey: ZoneValue(zone)}}
}
