package node

// A volume is formatted only if every byte of it reads as zero. That a probe finds no signature
// is not enough: the data may be encrypted, a superblock damaged, or the probe may have failed.
//
// An interrupted mkfs leaves a volume that is neither blank nor usable, perhaps for another host.
// So from before mkfs until before anybody else can write, the pool has a property with the UUID
// that mkfs is given. While the pool has it, what the volume holds is only the plugin's own.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

const (
	mkfsProperty = "csi.mkfs"
	scanBytes    = 256 << 10
)

var errNoSize = errors.New("no member has told its size")

// content is what is known of a volume.
type content struct {
	blank     bool      // every byte is zero
	signature signature // if it is not blank
	begun     string    // the UUID of a mkfs that was begun and is not known to have ended
}

// isUnfinished leaves out a signature that somebody has made by hand since.
func (c content) isUnfinished() bool {
	return c.begun != "" && (c.signature == signature{} || c.signature.uuid == c.begun)
}

// choose returns the file system to mount, and whether it must be made first. wanted may be empty.
func (c content) choose(wanted string, readOnly bool) (fsType string, mustFormat bool, err error) {
	found := c.signature.kind
	holdsNoData := c.blank || c.isUnfinished()
	switch {
	case holdsNoData && readOnly:
		err = status.Error(codes.FailedPrecondition, "the volume has no file system yet, and is read-only; use it once with write access")
	case holdsNoData:
		return cmp.Or(wanted, csi.Ext4), true, nil
	case found == "":
		err = status.Error(codes.FailedPrecondition, "the volume holds data but no known file system, so it is not formatted; "+
			"use it with volumeMode: Block, repair it, or delete it")
	case found != csi.Ext4 && found != csi.XFS:
		err = status.Errorf(codes.FailedPrecondition, "the volume holds %.40s, which the driver neither mounts nor formats; use it with volumeMode: Block", found)
	case wanted != "" && wanted != found:
		err = status.Errorf(codes.FailedPrecondition, "the volume holds %s and not %s, and is not formatted again; ask for fsType %[1]s", found, wanted)
	}
	return found, false, err
}

// sparseReader is the part of a pool that isBlank needs.
type sparseReader interface {
	Extent(offset, limit int64) (n int64, hole bool, err error)
	ReadAt(data []byte, offset int64) (int, error)
}

// isBlank reads all of a volume that is not a hole, up to the first byte that is not zero.
func isBlank(ctx context.Context, r sparseReader, size int64) (bool, error) {
	if size == 0 {
		return false, errNoSize
	}
	buffer := make([]byte, scanBytes)
	for offset := int64(0); offset < size; {
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		n, hole, err := r.Extent(offset, size-offset)
		if err != nil {
			return false, err
		}
		if !hole {
			n = min(n, scanBytes)
			if _, err := r.ReadAt(buffer[:n], offset); err != nil {
				return false, err
			}
			if zeros := bytes.Count(buffer[:n], []byte{0}); int64(zeros) != n {
				return false, nil
			}
		}
		offset += n
	}
	return true, nil
}

func (s *Service) examine(ctx context.Context, v volume) (content, error) {
	pool := v.served.Status()
	blank := false
	err := untilDone(ctx, func() (err error) {
		blank, err = isBlank(ctx, v.served.Pool(), pool.Size)
		return err
	})
	if err != nil {
		return content{}, fmt.Errorf("cannot tell whether the volume is blank: %w", err)
	}
	c := content{blank: blank, begun: pool.Properties[mkfsProperty]}
	if !c.blank {
		c.signature, err = s.tools.probe(ctx, v.device.Path())
	}
	return c, err
}

// ensureFileSystem returns the type of the volume's file system, and whether it has just made that.
func (s *Service) ensureFileSystem(ctx context.Context, v volume, wanted string) (fsType string, isNew bool, err error) {
	c, err := s.examine(ctx, v)
	if err != nil {
		return "", false, err
	}
	fsType, isNew, err = c.choose(wanted, v.ReadOnly)
	if err != nil {
		return "", false, err
	}
	if isNew {
		if err := s.format(ctx, v, fsType, c); err != nil {
			return "", false, err
		}
	}
	if isNew || c.begun != "" {
		err = v.recordMkfs(ctx, "")
	}
	return fsType, isNew, err
}

func (s *Service) format(ctx context.Context, v volume, fsType string, c content) error {
	// A repeat keeps the UUID, since the first attempt's signature may outlast a second interruption.
	id, err := uuid.Parse(c.begun)
	if err != nil {
		id = uuid.New()
	}
	if err := v.recordMkfs(ctx, id.String()); err != nil {
		return err
	}
	s.log.Info().Str("pool", v.Pool).Str("type", fsType).Bool("repeated", c.begun != "").Msg("formatting the volume")
	return s.tools.mkfs(ctx, v.device.Path(), signature{kind: fsType, uuid: id.String()}, c.blank)
}

// forgetMkfs comes before a raw device is handed out, whose user's data must never pass for the rest of a mkfs.
func (v volume) forgetMkfs(ctx context.Context) error {
	if v.ReadOnly || v.served.Status().Properties[mkfsProperty] == "" {
		return nil
	}
	return v.recordMkfs(ctx, "")
}

// recordMkfs records that a mkfs begins or, without a UUID, that none is unfinished.
func (v volume) recordMkfs(ctx context.Context, id string) error {
	_, err := gateway.SetProperty.Call(ctx, v.served.Socket(), gateway.Property{Key: mkfsProperty, Value: id}, nil)
	return err
}
