package main

import (
	"fmt"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

// explainOldGateway names a gateway that has not understood a call for what. It returns any other error as it is.
func explainOldGateway(r gateway.Remote, what string, err error) error {
	if !control.Is(err, control.ErrUnknownMethod) {
		return err
	}
	return fmt.Errorf("pool %s: its gateway (pid %d) is too old for %s; restart it with this release, and run the command again",
		r.Status.Pool, r.Status.Gateway.PID, what)
}
