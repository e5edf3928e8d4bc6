package gateway

import (
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
)

// admit lets the group connect to a Unix socket that has just been opened.
func (f *front) admit(group listen.Group, a listen.Addr) error {
	// This is needed without a group too, since an inherited socket may have had one.
	if err := group.Admit(a); err != nil {
		return err
	}
	if a.Network != "unix" || group.IsZero() {
		return nil
	}
	if err := control.OpenWayTo(a.Address); err != nil {
		return err
	}
	if dir := group.Obstacle(a); dir != "" {
		f.log.Warn().Stringer("address", a).Str("group", group.Name).Str("folder", dir).
			Msg("a folder's mode keeps the group from the socket; let the group search that folder, or choose another with --listen")
	}
	return nil
}
