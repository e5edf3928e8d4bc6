//go:build guest

package node_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"

	"github.com/rmr-nbd/rmr/internal/rig/csirig"
)

// allowedSkips are the suite's reasons for leaving out a capability that the driver does not claim.
// The limit of volumes on a node is kept by the scheduler and the node plugin, and not by the controller.
var allowedSkips = []string{
	"GroupControllerService not supported",
	"ControllerModifyVolume not supported",
	"Modify volume not supported",
	"NodeGetStorageHealth not supported",
	"SNAPSHOT_ACCESSIBILITY_CONSTRAINTS not supported",
	"testnodevolumeattachlimit not enabled",
}

// TestGuestSanity runs the conformance suite of the Kubernetes CSI project.
func TestGuestSanity(t *testing.T) {
	t.Parallel()
	host := newHost(t)
	cluster := csirig.NewCluster(host, host.Stords(2))
	node := cluster.NewNode(host, "a", "nbd10", "nbd11").Start()

	config := sanity.NewTestConfig()
	config.Address = node.Endpoint
	config.ControllerAddress = cluster.Endpoint
	config.TargetPath = filepath.Join(node.Kubelet, "target")
	config.StagingPath = filepath.Join(node.Kubelet, "staging")
	config.TestVolumeSize = smallSize
	config.TestVolumeExpandSize = 2 * smallSize
	suite := sanity.GinkgoTest(&config)
	defer suite.Finalize()

	ginkgo.ReportAfterEach(func(r ginkgo.SpecReport) {
		isAllowed := func(reason string) bool { return strings.EqualFold(reason, r.Failure.Message) }
		if r.State == types.SpecStateSkipped && !slices.ContainsFunc(allowedSkips, isAllowed) {
			t.Errorf("skipped %q: %s", r.FullText(), r.Failure.Message)
		}
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	suiteConfig, reporterConfig := ginkgo.GinkgoConfiguration()
	reporterConfig.NoColor = true
	ginkgo.RunSpecs(t, "csi-sanity", suiteConfig, reporterConfig)

	if node.Count("formatting the volume") == 0 {
		t.Error("no volume was staged")
	}
	left, err := filepath.Glob(host.Path("block/*/backend"))
	if len(left) > 0 || err != nil {
		t.Errorf("devices are left: %v, %v", left, err)
	}
}
