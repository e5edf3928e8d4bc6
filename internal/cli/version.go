package cli

import (
	"runtime/debug"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
)

// version is set by the linker: -X github.com/rmr-nbd/rmr/internal/cli.version=1.0.0.
var version string

// Release returns the release of this build, or "devel".
func Release() string {
	v := version
	if info, ok := debug.ReadBuildInfo(); ok && v == "" {
		v = info.Main.Version
	}
	if v == "" || v == "(devel)" {
		return "devel"
	}
	return v
}

// Version returns the release and the transports of this build.
func Version() string {
	v := Release()
	if ibverbs.Supported {
		return v + " (transports: tcp, rdma)"
	}
	return v + " (transports: tcp)"
}
