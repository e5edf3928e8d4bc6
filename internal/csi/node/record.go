package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	recordSuffix = ".json"
	lockPeriod   = 20 * time.Millisecond
)

// record is what the kernel cannot tell of a staged volume. The next release reads it, so its fields keep their meaning.
type record struct {
	Pool string `json:"pool"`
	ID   rmr.ID `json:"id"`
	// Attachment tells the volume's device from one that an rmr-nbd has attached for the same pool.
	Attachment uint64         `json:"attachment"`
	Members    csi.MemberList `json:"members"`
	Transport  rtrs.Scheme    `json:"transport,omitempty"`
	mode

	// Staged is false until the volume has been handed to the kubelet. Until then nobody uses the device.
	Staged bool `json:"staged"`
	// Targets has the paths at which the volume may be published, and says which are read-only.
	Targets map[string]bool `json:"targets,omitempty"`
	// HasLoop says that a read-only loop device may lie over the device.
	HasLoop bool `json:"has_loop,omitempty"`
}

// mode is what a repeated NodeStageVolume must agree with.
type mode struct {
	StagingPath string `json:"staging_path"`
	Block       bool   `json:"block"`
	Shared      bool   `json:"shared"`
	ReadOnly    bool   `json:"read_only"`
}

// findDevice returns the volume's device, or nil. One whose number has been lost counts
// as the volume's, since to leave it unserved would be the greater harm.
func (r *record) findDevice() (*device.Device, error) {
	d, err := device.Find(r.Pool)
	if err != nil {
		return nil, err
	}
	if d == nil || d.PoolID != r.ID {
		return nil, nil
	}
	if number := d.Attachment(); number != 0 && number != r.Attachment {
		return nil, nil
	}
	return d, nil
}

// publications returns the targets at which the volume is mounted.
func (r *record) publications(table mountTable) []string {
	var mounted []string
	for target := range r.Targets {
		if table.at(target) != nil {
			mounted = append(mounted, target)
		}
	}
	return mounted
}

// records is a folder with a file for each staged volume, which one plugin has locked.
// The files are not synced, since the devices that they describe do not outlast a power cut either.
type records struct{ dir *os.File }

func openRecords(ctx context.Context, path string, log zerolog.Logger) (*records, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("the state folder: %w; give another with --state-dir", err)
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := lockFolder(ctx, dir, log); err != nil {
		dir.Close()
		return nil, fmt.Errorf("cannot lock the state folder %s: %w", path, err)
	}
	return &records{dir}, nil
}

func lockFolder(ctx context.Context, dir *os.File, log zerolog.Logger) error {
	for attempt := 0; ; attempt++ {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		if attempt == 0 {
			log.Warn().Str("folder", dir.Name()).Msg("another node plugin has the state folder; waiting until it ends")
		}
		if err := sleep(ctx, lockPeriod); err != nil {
			return err
		}
	}
}

func (rs *records) close() { rs.dir.Close() }

// path takes a name that has passed [rmr.CheckName], and so has no slash.
func (rs *records) path(pool string) string { return filepath.Join(rs.dir.Name(), pool+recordSuffix) }

var errDamaged = errors.New("the record is damaged")

// read returns nil if the pool has no record.
func (rs *records) read(pool string) (*record, error) {
	text, err := os.ReadFile(rs.path(pool))
	if err != nil {
		return nil, ignoring(fs.ErrNotExist, err)
	}
	r := &record{Targets: map[string]bool{}}
	err = json.Unmarshal(text, r)
	if err != nil || r.Pool != pool {
		return nil, fmt.Errorf("%s: %w; unmount the volume, run `rmr-nbd detach %s`, and remove that file", rs.path(pool), errDamaged, pool)
	}
	return r, nil
}

// of returns nil unless that very volume has a record.
func (rs *records) of(volume csi.VolumeID) (*record, error) {
	r, err := rs.read(volume.Pool)
	if err != nil {
		return nil, err
	}
	if r == nil || r.ID != volume.ID {
		return nil, nil
	}
	return r, nil
}

// write replaces the record in one step.
func (rs *records) write(r *record) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	draft := rs.path(r.Pool) + ".new"
	if err := os.WriteFile(draft, text, 0o600); err != nil {
		return fmt.Errorf("cannot record the volume: %w", err)
	}
	return os.Rename(draft, rs.path(r.Pool))
}

func (rs *records) remove(pool string) error {
	return ignoring(fs.ErrNotExist, os.Remove(rs.path(pool)))
}

// pools lists those that have a record.
func (rs *records) pools() ([]string, error) {
	entries, err := os.ReadDir(rs.dir.Name())
	var pools []string
	for _, entry := range entries {
		pool, isRecord := strings.CutSuffix(entry.Name(), recordSuffix)
		if isRecord && rmr.CheckName(pool) == nil {
			pools = append(pools, pool)
		}
	}
	return pools, err
}
