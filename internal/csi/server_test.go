package csi

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/rs/zerolog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

// trickyService panics when it is to delete a volume, and creates one only once it is allowed to.
type trickyService struct {
	spec.UnimplementedControllerServer
	entered, allowed chan struct{}
}

func (trickyService) DeleteVolume(context.Context, *spec.DeleteVolumeRequest) (*spec.DeleteVolumeResponse, error) {
	panic("planted")
}

func (s trickyService) CreateVolume(context.Context, *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	close(s.entered)
	<-s.allowed
	return &spec.CreateVolumeResponse{}, nil
}

func TestServer(t *testing.T) {
	var endpoint Endpoint
	if err := endpoint.UnmarshalText([]byte("unix://" + filepath.Join(t.TempDir(), "csi.sock"))); err != nil {
		t.Fatal(err)
	}
	listener, err := endpoint.Listen()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := endpoint.Listen(); err == nil || !strings.Contains(err.Error(), "another process listens there") {
		t.Errorf("listening twice: %v", err)
	}
	var log bytes.Buffer
	server := NewServer(zerolog.New(zerolog.SyncWriter(&log)))
	service := trickyService{entered: make(chan struct{}), allowed: make(chan struct{})}
	spec.RegisterControllerServer(server, service)
	life, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error)
	go func() { stopped <- server.Serve(life, listener) }()
	conn, err := grpc.NewClient(endpoint.String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	client := spec.NewControllerClient(conn)

	secrets := map[string]string{"key": "hunter2"}
	if _, err := client.DeleteVolume(t.Context(), &spec.DeleteVolumeRequest{VolumeId: "doomed", Secrets: secrets}); status.Code(err) != codes.Internal {
		t.Errorf("a call that panics: %v", err)
	}
	go func() {
		<-service.entered
		stop()
		close(service.allowed)
	}()
	if _, err := client.CreateVolume(t.Context(), &spec.CreateVolumeRequest{Name: "wanted", Secrets: secrets, Parameters: secrets}); err != nil {
		t.Errorf("a call that is under way at the stop: %v", err)
	}
	if err := <-stopped; err != nil {
		t.Error(err)
	}
	if _, err := os.Lstat(endpoint.Path); err == nil {
		t.Error("the socket stays")
	}
	for text, wanted := range map[string]bool{"doomed": true, "planted": true, "wanted": true, "hunter2": false} {
		if strings.Contains(log.String(), text) != wanted {
			t.Errorf("whether the log has %q must be %t:\n%s", text, wanted, &log)
		}
	}
}
