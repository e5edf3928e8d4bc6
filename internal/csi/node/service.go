// Package node is the node plugin of the Kubernetes driver. It serves the volumes of one host as
// /dev/nbdX on one gateway, and formats and mounts them. It knows nothing of flags or the Kubernetes
// API, and never decides which host may have a volume: the pool's assignment does.
//
// The devices and mounts belong to the kernel, and outlive the plugin. Three rules let a successor go on:
//
//   - A volume's record is written before its device is attached, and removed after that is gone (record.go).
//   - The plugin does no I/O on a device. Other processes do, outside its container (tools.go).
//   - Each step looks at the kernel first, so that a call can be repeated from any point.
package node

import (
	"context"
	"errors"
	"sync"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/metrics"
)

// Config describes a node plugin.
type Config struct {
	Client  gateway.ClientConfig // with the log
	Metrics metrics.Addr
	// NodeID is the name to which the controller assigns pools.
	NodeID string
	Zone   string
	// StateDir has the records, and must outlive the plugin's container.
	StateDir string
	// Grace is how long I/O waits for the next plugin.
	Grace time.Duration
	// UnstageTimeout is how long a pool may fail to serve before unstaging gives up what is not flushed.
	UnstageTimeout time.Duration
	// ToolsCgroup, if set, is the folder of the cgroup in which the plugin runs other programs.
	ToolsCgroup string
	// DetachCommand calls [Detach] in another process. It is followed by --force=BOOL and the pool.
	DetachCommand []string
}

// Service is the CSI node service.
type Service struct {
	spec.UnimplementedNodeServer
	config     Config
	log        zerolog.Logger
	gateway    *gateway.Gateway
	records    *records
	tools      *tools
	operations *operations

	life    context.Context // ends with Close
	stop    context.CancelFunc
	keepers sync.WaitGroup
}

// Start resumes the devices that an earlier plugin has left. It first waits,
// until ctx ends, for a plugin that still runs with the same state folder.
func Start(ctx context.Context, c Config) (_ *Service, err error) {
	s := &Service{config: c, log: c.Client.Log, operations: newOperations()}
	s.tools, err = openTools(c.ToolsCgroup)
	if err != nil {
		return nil, err
	}
	s.records, err = openRecords(ctx, c.StateDir, s.log)
	if err != nil {
		s.tools.close()
		return nil, err
	}
	// The gateway must outlast the operations, which may wait for its devices.
	s.gateway, err = gateway.Start(context.WithoutCancel(ctx), gateway.Config{ClientConfig: c.Client, Metrics: c.Metrics, Dynamic: true})
	if err != nil {
		s.records.close()
		s.tools.close()
		return nil, err
	}
	s.life, s.stop = context.WithCancel(context.Background())
	if err := s.resumeAll(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close leaves the devices and mounts for the next plugin.
func (s *Service) Close() {
	s.operations.close()
	s.stop()
	s.keepers.Wait()
	_ = s.gateway.Close() // Each pool that has failed has logged why.
	s.tools.close()
	s.records.close()
}

// NodeGetInfo names this host to the controller.
func (s *Service) NodeGetInfo(context.Context, *spec.NodeGetInfoRequest) (*spec.NodeGetInfoResponse, error) {
	return &spec.NodeGetInfoResponse{
		NodeId: csi.NodeID(s.config.NodeID), MaxVolumesPerNode: gateway.MaxPools, AccessibleTopology: csi.Topology(s.config.Zone),
	}, nil
}

// NodeGetCapabilities lists the optional calls that the plugin answers.
func (s *Service) NodeGetCapabilities(context.Context, *spec.NodeGetCapabilitiesRequest) (*spec.NodeGetCapabilitiesResponse, error) {
	answer := new(spec.NodeGetCapabilitiesResponse)
	for _, kind := range []spec.NodeServiceCapability_RPC_Type{
		spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		spec.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		spec.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
		spec.NodeServiceCapability_RPC_EXPAND_VOLUME,
		spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		rpc := &spec.NodeServiceCapability_Rpc{Rpc: &spec.NodeServiceCapability_RPC{Type: kind}}
		answer.Capabilities = append(answer.Capabilities, &spec.NodeServiceCapability{Type: rpc})
	}
	return answer, nil
}

// sleep returns early, and with an error, if ctx ends.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// untilDone returns when f does, or when ctx ends. It is for calls to a pool, which end only once
// the pool serves or is closed. So f may still run afterwards, and the caller must not use its results.
func untilDone(ctx context.Context, f func() error) error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ignoring returns nil for an error that matches harmless.
func ignoring(harmless, err error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
