package main

import (
	"cmp"
	"fmt"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func limitsOf(c *urfave.Context) (gateway.LimitSettings, error) {
	var iops settings.Count
	var bandwidth config.Size
	if err := cmp.Or(cli.OverrideText(c, "max-iops", &iops), cli.OverrideText(c, "max-bandwidth", &bandwidth)); err != nil {
		return gateway.LimitSettings{}, err
	}
	limits := gateway.LimitSettings{IOPS: ifSet(c, "max-iops", int64(iops.N)), Bandwidth: ifSet(c, "max-bandwidth", bandwidth.Bytes)}
	if err := limits.Over(rmr.Limits{}).Check(); err != nil {
		return limits, cli.Exit(cli.ExitUsage, err)
	}
	return limits, nil
}

func setLimits(c *urfave.Context, r gateway.Remote, limits gateway.LimitSettings) error {
	if limits == (gateway.LimitSettings{}) {
		return nil
	}
	_, err := gateway.SetLimits.Call(c.Context, r.Socket, limits, nil)
	return explainOldGateway(r, "limits", err)
}

// describeLimits returns "" for a pool without any.
func describeLimits(s rmr.Status) string {
	var parts []string
	if s.MaxIOPS > 0 {
		parts = append(parts, fmt.Sprint(s.MaxIOPS, " IOPS"))
	}
	if s.MaxBandwidth > 0 {
		parts = append(parts, size.Format(s.MaxBandwidth)+"/s")
	}
	return strings.Join(parts, ", ")
}
