package node

import (
	"context"
	"path/filepath"

	"github.com/rs/zerolog"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// Register offers the plugin to the kubelet, which watches the folder, until stop is called. The kubelet
// asks again after its own restart, and after a failure. It must find the endpoint under the same path.
func Register(folder string, endpoint csi.Endpoint, log zerolog.Logger) (stop func(), err error) {
	listener, err := csi.Endpoint{Path: filepath.Join(folder, csi.DriverName+"-reg.sock")}.Listen()
	if err != nil {
		return nil, err
	}
	server := csi.NewServer(log)
	registration.RegisterRegistrationServer(server, registrar{endpoint: endpoint, log: log})
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(ctx, listener); err != nil {
			log.Error().Err(err).Msg("the kubelet can no longer find the plugin; restart the plugin")
		}
	}()
	return func() {
		cancel()
		<-done
	}, nil
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	endpoint csi.Endpoint
	log      zerolog.Logger
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: csi.DriverName, Endpoint: r.endpoint.Path, SupportedVersions: []string{"1.0.0"},
	}, nil
}

// NotifyRegistrationStatus does not end the plugin after a refusal, since that would pause its volumes.
func (r registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if s.GetPluginRegistered() {
		r.log.Info().Msg("the kubelet has registered the plugin")
	} else {
		r.log.Error().Str("error", s.GetError()).Msg("the kubelet has refused the plugin, and will ask again")
	}
	return new(registration.RegistrationStatusResponse), nil
}
