package controller

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/placement"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	maxCopies = placement.MaxCopies
	// sidecarPrefix begins the parameters that are for Kubernetes' own sidecars, or that they add.
	sidecarPrefix = "csi.storage.k8s.io/"
)

// class holds the parameters of a StorageClass.
type class struct {
	copies    int
	minCopies int // or 0 for rmr's default
	witness   placement.Witness
	zones     []string // sorted; nil allows all
	transport rtrs.Scheme
	limits    rmr.Limits
	budget    snapshotBudget
}

// parameters lists the keys of a StorageClass. Each value arrives without the spaces around it.
var parameters = []struct {
	key   string
	parse func(c *class, value string) error
}{
	{"copies", func(c *class, value string) error { return parseCopies(value, &c.copies) }},
	{"minCopies", func(c *class, value string) error { return parseCopies(value, &c.minCopies) }},
	{"witness", (*class).parseWitness},
	{"zones", (*class).parseZones},
	{"transport", (*class).parseTransport},
	{"maxIOPS", (*class).parseIOPS},
	{"maxBandwidth", (*class).parseBandwidth},
	{"snapshotSpace", func(c *class, value string) error { return c.budget.parseSpace(value) }},
	{"snapshotFull", func(c *class, value string) error { return c.budget.parsePolicy(value) }},
}

// parseClass takes keys in any case. It fails with the code InvalidArgument.
func parseClass(given map[string]string) (class, error) {
	c := class{copies: 2, witness: placement.WitnessIfPossible, budget: defaultBudget}
	var keys []string
	for _, p := range parameters {
		keys = append(keys, p.key)
	}
	isSet := make([]bool, len(keys))
	for _, key := range slices.Sorted(maps.Keys(given)) {
		i := slices.IndexFunc(keys, func(known string) bool { return strings.EqualFold(known, strings.TrimSpace(key)) })
		switch {
		case strings.HasPrefix(key, sidecarPrefix):
			continue
		case i < 0:
			return class{}, csi.Invalidf("the parameter %.60q is unknown; use %s or %sfstype", key, strings.Join(keys, ", "), sidecarPrefix)
		case isSet[i]:
			return class{}, csi.Invalidf("the parameter %s is given twice", keys[i])
		}
		isSet[i] = true
		if err := parameters[i].parse(&c, strings.TrimSpace(given[key])); err != nil {
			return class{}, csi.Invalidf("the parameter %s: %v", keys[i], err)
		}
	}
	return c, c.check()
}

func (c *class) check() error {
	if c.minCopies > c.copies {
		return csi.Invalidf("the parameter minCopies is %d, and may be at most copies, which is %d", c.minCopies, c.copies)
	}
	if c.witness == placement.NeedsWitness && c.copies != 2 {
		return csi.Invalidf("the parameter witness helps only a volume of two copies, and copies is %d", c.copies)
	}
	return nil
}

func parseCopies(value string, copies *int) error {
	n, err := strconv.Atoi(value)
	if err != nil || n < 1 || n > maxCopies {
		return fmt.Errorf("%.40q is not a number of copies; give 1 to %d", value, maxCopies)
	}
	*copies = n
	return nil
}

func (c *class) parseWitness(value string) error {
	switch strings.ToLower(value) {
	case "auto":
		c.witness = placement.WitnessIfPossible
	case "true":
		c.witness = placement.NeedsWitness
	case "false":
		c.witness = placement.NoWitness
	default:
		return fmt.Errorf("%.40q is not one of auto, true and false", value)
	}
	return nil
}

func (c *class) parseZones(value string) error {
	for zone := range strings.SplitSeq(value, ",") {
		zone = strings.TrimSpace(zone)
		if zone == "" {
			return errors.New("a zone is empty; join the names of the zones with commas")
		}
		if err := node.CheckZone(zone); err != nil {
			return err
		}
		c.zones = append(c.zones, zone)
	}
	slices.Sort(c.zones)
	c.zones = slices.Compact(c.zones)
	return nil
}

func (c *class) parseTransport(value string) (err error) {
	c.transport, err = csi.ParseTransport(value)
	return err
}

func (c *class) parseIOPS(value string) (err error) {
	c.limits.IOPS, err = strconv.ParseInt(value, 10, 64)
	if err != nil {
		return fmt.Errorf("%.40q is not a whole number", value)
	}
	return c.limits.Check()
}

func (c *class) parseBandwidth(value string) (err error) {
	c.limits.Bandwidth, err = parseSize(value)
	if err != nil {
		return err
	}
	return c.limits.Check()
}

// parseSize also takes the units of Kubernetes, as in 10Gi.
func parseSize(value string) (int64, error) {
	if n, err := size.Parse(value + "B"); err == nil {
		return n, nil
	}
	return size.Parse(value)
}

// digest is the same for all spellings of one class.
func (c class) digest() string {
	return digest(fmt.Sprintf("%d %d %d %s %s %d %d %s",
		c.copies, c.minCopies, c.witness, strings.Join(c.zones, ","), c.transport, c.limits.IOPS, c.limits.Bandwidth, c.budget))
}

// allowed returns the nodes of the class's zones, and those whose zone is not known since they are down.
func (c class) allowed(nodes []rmr.NodeStatus) []rmr.NodeStatus {
	return slices.DeleteFunc(slices.Clone(nodes), func(n rmr.NodeStatus) bool {
		return c.zones != nil && n.State != rmr.NodeDown && !slices.Contains(c.zones, n.Zone)
	})
}
