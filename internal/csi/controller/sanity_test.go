package controller

import (
	"context"
	"flag"
	"path/filepath"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// bareNode stands in for a host that stages nothing. The suite asks it for a node's id.
type bareNode struct{ spec.UnimplementedNodeServer }

func (bareNode) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{NodeId: csi.NodeID("host"), AccessibleTopology: csi.Topology("host")}, nil
}

func (bareNode) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	return &spec.NodeGetCapabilitiesResponse{}, nil
}

func (bareNode) NodeUnpublishVolume(context.Context, *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	return &spec.NodeUnpublishVolumeResponse{}, nil
}

// TestSanity runs the part of the upstream suite that needs no device. The guest runs all of it.
func TestSanity(t *testing.T) {
	if flag.Lookup("test.count").Value.String() != "1" {
		t.Skip("Ginkgo would end the process, since it cannot repeat a suite")
	}
	c := newCluster(t, "", "", "")
	dir := t.TempDir()
	endpoint := csi.Endpoint{Path: filepath.Join(dir, "csi.sock")}
	listener, err := endpoint.Listen()
	c.must(err)
	server := csi.NewServer(zerolog.Nop())
	spec.RegisterIdentityServer(server, csi.Identity{Version: "test"})
	spec.RegisterControllerServer(server, c.Controller)
	spec.RegisterNodeServer(server, bareNode{})
	stopped := make(chan error)
	go func() { stopped <- server.Serve(t.Context(), listener) }()
	t.Cleanup(func() { c.must(<-stopped) })

	config := sanity.NewTestConfig()
	config.Address = endpoint.String()
	config.TestVolumeSize = 32 * mib
	config.TestVolumeExpandSize = 64 * mib
	config.TargetPath = filepath.Join(dir, "target")
	config.StagingPath = filepath.Join(dir, "staging")
	defer sanity.GinkgoTest(&config).Finalize()
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.FocusStrings = []string{`\[Controller Server\]`, "Identity Service"}
	reporter.NoColor = true
	ginkgo.RunSpecs(t, "controller", suite, reporter)
	c.wantStores()
}
