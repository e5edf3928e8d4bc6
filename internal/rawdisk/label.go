package rawdisk

import (
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	labelName = "user.rmr.copy"
	maxLabel  = 1024
)

// Content says what a copy puts on its target. The texts tell a snapshot from every other.
type Content struct {
	Snapshot string `json:"snapshot"`
	// Since is the snapshot that the target must hold already, and is empty for a full copy.
	Since string `json:"since,omitempty"`
}

// label is an extended attribute in which a file records the last copy to it.
type label struct {
	Content
	Unfinished bool `json:"unfinished,omitempty"`
	// Modified is the file's time of modification at the end of the copy, in nanoseconds.
	Modified int64 `json:"modified,omitempty"`
}

// readLabel finds none on a device, or on a file system without extended attributes.
func (s *Source) readLabel() (l label, found bool) {
	text := make([]byte, maxLabel)
	n, err := unix.Fgetxattr(int(s.file.Fd()), labelName, text)
	if err != nil {
		return label{}, false
	}
	if err := json.Unmarshal(text[:n], &l); err != nil {
		return label{}, true // It matches no copy.
	}
	return l, true
}

func (s *Source) unchangedSince(l label) bool {
	info, err := s.file.Stat()
	return err == nil && info.ModTime().UnixNano() == l.Modified
}

// writeLabel returns when the label is durable. Where a file can have none, it does nothing.
func (s *Source) writeLabel(l label) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	err = unix.Fsetxattr(int(s.file.Fd()), labelName, text, 0)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("label %s: %w", s.path, err)
	}
	return s.file.Sync()
}
