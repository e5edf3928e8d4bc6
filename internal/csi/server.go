package csi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"runtime/debug"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
)

// stopPatience is how long a stop lets calls go on, before it cancels them.
const stopPatience = 5 * time.Second

// Endpoint is the Unix socket of a gRPC server.
type Endpoint struct{ Path string }

// UnmarshalText takes unix://PATH.
func (e *Endpoint) UnmarshalText(text []byte) error {
	addr, err := listen.Parse(string(text))
	if err != nil || addr.Network != "unix" {
		return fmt.Errorf("%.200q is not an endpoint; use unix://PATH, with a full path of at most 107 bytes", text)
	}
	e.Path = addr.Address
	return nil
}

func (e Endpoint) String() string { return "unix://" + e.Path }

// Listen opens the socket, for this user only. It replaces one that a dead process has left.
func (e Endpoint) Listen() (net.Listener, error) {
	listener, err := listen.Addr{Network: "unix", Address: e.Path}.Listen(false)
	if errors.Is(err, listen.ErrInUse) {
		return nil, fmt.Errorf("cannot listen on %s: another process listens there; stop it, or choose another path", e)
	}
	return listener, err
}

// Server is a gRPC server that logs its calls, survives their panics, and gives
// their errors a code by [Status]. Register services with it, and then call Serve.
type Server struct {
	grpc.ServiceRegistrar
	server *grpc.Server
}

// NewServer returns a server without services.
func NewServer(log zerolog.Logger) *Server {
	server := grpc.NewServer(grpc.WaitForHandlers(true), grpc.UnaryInterceptor(interceptor{log}.intercept))
	return &Server{ServiceRegistrar: server, server: server}
}

// Serve answers calls until ctx ends, and returns once none is under way. It closes the listener.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	failed := make(chan error, 1)
	go func() { failed <- s.server.Serve(listener) }()
	select {
	case err := <-failed:
		s.server.Stop()
		return err
	case <-ctx.Done():
	}
	impatience := time.AfterFunc(stopPatience, s.server.Stop)
	defer impatience.Stop()
	s.server.GracefulStop()
	if err := <-failed; !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

type interceptor struct{ log zerolog.Logger }

func (i interceptor) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (answer any, err error) {
	method := path.Base(info.FullMethod)
	log := subjectOf(i.log.With().Str("call", method), request).Logger()
	start := time.Now()
	defer func() {
		if cause := recover(); cause != nil {
			log.Error().Str("stack", string(debug.Stack())).Msgf("a call has panicked: %v", cause)
			err = status.Errorf(codes.Internal, "%s has met a bug in the driver; please report it, with the driver's log", method)
		}
		err = Status(err)
		logOutcome(log, method, time.Since(start), err)
	}()
	return handler(ctx, request)
}

// subjectOf adds what a request is about, and nothing else of it: secrets, contexts and mount flags can be sensitive.
func subjectOf(log zerolog.Context, request any) zerolog.Context {
	add := func(key, value string) {
		if value != "" {
			log = log.Str(key, fmt.Sprintf("%.256s", value))
		}
	}
	if r, ok := request.(interface{ GetName() string }); ok {
		add("name", r.GetName())
	}
	if r, ok := request.(interface{ GetVolumeId() string }); ok {
		add("volume", r.GetVolumeId())
	}
	if r, ok := request.(interface{ GetSourceVolumeId() string }); ok {
		add("volume", r.GetSourceVolumeId())
	}
	if r, ok := request.(interface{ GetSnapshotId() string }); ok {
		add("snapshot", r.GetSnapshotId())
	}
	if r, ok := request.(interface{ GetNodeId() string }); ok {
		add("node", r.GetNodeId())
	}
	return log
}

func logOutcome(log zerolog.Logger, method string, took time.Duration, err error) {
	isPolled := method == "Probe" || strings.Contains(method, "Get") || strings.Contains(method, "List")
	switch {
	case err != nil:
		s := status.Convert(err)
		log.Warn().Dur("ms", took).Stringer("code", s.Code()).Str("error", s.Message()).Msg("a call has failed")
	case isPolled:
		log.Debug().Dur("ms", took).Msg("a call has succeeded")
	default:
		log.Info().Dur("ms", took).Msg("a call has succeeded")
	}
}
