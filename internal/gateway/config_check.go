package gateway

import (
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// MaxPools is the most pools that a gateway serves.
const MaxPools = rmr.MaxPools

// ErrTooMany refuses a pool beyond [MaxPools].
var ErrTooMany = fmt.Errorf("one gateway serves at most %d pools; start another for the rest", MaxPools)

// CheckPools says why one gateway cannot serve these pools together.
func CheckPools(pools []PoolConfig) error {
	for i, p := range pools {
		if err := checkBeside(pools[:i], p); err != nil {
			return err
		}
	}
	return nil
}

// checkBeside says why a gateway that serves the others cannot serve p too.
func checkBeside(others []PoolConfig, p PoolConfig) error {
	if err := rmr.CheckName(p.Name); err != nil {
		return err
	}
	if err := p.checkMigratable(); err != nil {
		return err
	}
	if len(others) >= MaxPools {
		return fmt.Errorf("pool %s: %w", p.Name, ErrTooMany)
	}
	for _, o := range others {
		if err := clash(o, p); err != nil {
			return err
		}
	}
	return nil
}

func clash(o, p PoolConfig) error {
	shared := slices.IndexFunc(p.Listen, func(a listen.Addr) bool { return slices.Contains(o.Listen, a) })
	switch {
	case o.Name == p.Name:
		return fmt.Errorf("pool %s is named twice", p.Name)
	case o.Device == p.Device && p.Device != "" && p.Device != device.Auto:
		return fmt.Errorf("pools %s and %s cannot both be %s; use --device auto", o.Name, p.Name, p.Device)
	case shared >= 0 && !slices.Equal(o.Listen, p.Listen):
		return fmt.Errorf("pools %s and %s share %s; give them the same listen list, or addresses of their own", o.Name, p.Name, p.Listen[shared])
	case shared >= 0 && !o.SocketGroup.Same(p.SocketGroup):
		return fmt.Errorf("pools %s and %s share %s; give them the same socket-group, or addresses of their own", o.Name, p.Name, p.Listen[shared])
	}
	return nil
}
