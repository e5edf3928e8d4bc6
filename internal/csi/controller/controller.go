// Package controller is the CSI controller service. It keeps no database: a
// volume is a pool, and all that is known of it is in that pool's members. It
// knows nothing of flags, devices, mounts or the Kubernetes API.
//
// Any call can arrive twice, or again after a crash half-way. So each looks at
// the members first, and record.go says what it can find there. The parts are
//
//   - the finder, which asks the storage nodes and disturbs no gateway;
//   - the broker of package hold, which leads to a pool's gateway on any host, or holds an idle pool here;
//   - the creations, which go on in the background when their callers give up;
//   - the sweeper, which removes what a failure has left and no call comes back for.
package controller

import (
	"context"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/hold"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Config describes a controller.
type Config struct {
	gateway.ClientConfig
	// Nodes holds the paths of every storage node that has volumes, or may get some.
	Nodes [][]rtrs.Addr
	// SweepEvery is the time between the sweeper's rounds. With 0 it makes only the first.
	SweepEvery time.Duration
}

// Controller answers the calls of the controller service.
type Controller struct {
	spec.UnimplementedControllerServer

	log      zerolog.Logger
	gateway  *gateway.Gateway
	client   *gateway.Client
	sessions *gateway.Relay
	busy     csi.Busy

	finder        finder
	broker        *hold.Broker
	placer        placer
	creations     *creations
	snapshotNames snapshotNames
	sweeper       *sweeper
}

// Start dials the nodes in the background.
func Start(c Config) (*Controller, error) {
	g, err := gateway.Start(context.Background(), gateway.Config{ClientConfig: c.ClientConfig, Dynamic: true})
	if err != nil {
		return nil, err
	}
	// A session lasts while anything uses it. This relay sends nothing, and spares each call the dialling.
	sessions, err := g.Client().RelayTo(csi.DriverName, c.Nodes)
	if err != nil {
		_ = g.Close() // It has had no pool.
		return nil, err
	}
	s := &Controller{
		log: c.Log, gateway: g, client: g.Client(), sessions: sessions,
		finder: finder{client: g.Client(), nodes: c.Nodes}, broker: hold.NewBroker(g, c.IOTimeout), creations: newCreations(c.Log),
	}
	s.sweeper = startSweeper(s, c.SweepEvery)
	return s, nil
}

// Close ends what goes on in the background. No call may be under way.
func (c *Controller) Close() {
	c.sweeper.stop()
	c.creations.stop()
	c.sessions.Close()
	_ = c.gateway.Close() // It has served no client.
}

// ControllerGetCapabilities lists the calls that the controller answers.
func (c *Controller) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	answer := new(spec.ControllerGetCapabilitiesResponse)
	for _, call := range []spec.ControllerServiceCapability_RPC_Type{
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		spec.ControllerServiceCapability_RPC_PUBLISH_READONLY,
		spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		spec.ControllerServiceCapability_RPC_LIST_VOLUMES,
		spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
		spec.ControllerServiceCapability_RPC_GET_VOLUME,
		spec.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		spec.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH,
		spec.ControllerServiceCapability_RPC_GET_CAPACITY,
		spec.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		spec.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		spec.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		spec.ControllerServiceCapability_RPC_CLONE_VOLUME,
	} {
		rpc := &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: call}}
		answer.Capabilities = append(answer.Capabilities, &spec.ControllerServiceCapability{Type: rpc})
	}
	return answer, nil
}

// withVolume runs f on a volume, whatever its state, while no other call changes it.
func (c *Controller) withVolume(ctx context.Context, id csi.VolumeID, f func(volume) error) error {
	release, err := c.busy.Claim(id.Pool)
	if err != nil {
		return err
	}
	defer release()
	v, err := c.finder.find(ctx, id)
	if err != nil {
		return err
	}
	return unavailable(f(v))
}

// unavailable gives that code to an error that has none. Kubernetes then takes
// the outcome as unknown, and repeats the call until it has a final answer.
func unavailable(err error) error {
	if _, hasCode := status.FromError(err); hasCode {
		return err
	}
	return status.Error(codes.Unavailable, err.Error())
}

func isNotFound(err error) bool { return status.Code(err) == codes.NotFound }

// unlessNotFound is for the calls that succeed if there is nothing to undo.
func unlessNotFound(err error) error {
	if isNotFound(err) {
		return nil
	}
	return err
}

// each runs f for a few volumes at a time, and returns one of its errors.
func (c *Controller) each(volumes []volume, f func(int, volume) error) error {
	const atOnce = 8
	var tasks errgroup.Group
	tasks.SetLimit(atOnce)
	for i, v := range volumes {
		tasks.Go(func() error { return survivingPanic(c.log, func() error { return f(i, v) }) })
	}
	return tasks.Wait()
}
