package sim

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// These stand in for what the gateway and the node do not offer yet.
const (
	recoveryShare = 0.0
	opTrim        = rmr.OpZero
	hungResyncs   = false
)

var errRecoveryNeedless = errors.New("needless")

type recoveryPlan struct {
	Stale   []struct{ Offset, Length int64 }
	Omitted int64
	Unknown bool
}

func planRecovery(ctx context.Context, p *rmr.Pool, from int) (recoveryPlan, error) {
	_, err := p.PlanRecovery(ctx, from)
	return recoveryPlan{Unknown: true, Omitted: 1}, err
}
