package stord

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
)

// The lock file is held by the daemon, or by a command that changes the list
// without one. It also says where the daemon's control socket is, since root
// and the daemon's user have different run folders.
const (
	lockName     = "stord.lock"
	lockPatience = 90 * time.Second // a daemon may be starting or stopping
	noticeSize   = 4096
)

type notice struct {
	PID    int            `json:"pid"`
	Socket control.Socket `json:"socket"`
	User   account        `json:"user"`
}

// announce overwrites in place, which works on a full file system too.
func announce(lock *os.File, socket control.Socket) error {
	text, err := json.Marshal(notice{os.Getpid(), socket, self()})
	if err == nil {
		_, err = lock.WriteAt(fmt.Appendf(nil, "%-*s\n", noticeSize-1, text), 0)
	}
	return err
}

// lastNotice returns what the latest daemon wrote, or nothing.
func (f folder) lastNotice() (n notice) {
	if file, err := f.open(lockName, os.O_RDONLY); err == nil {
		defer file.Close()
		_ = json.NewDecoder(io.LimitReader(file, 1<<20)).Decode(&n)
	}
	return n
}

// socketName is the same by whatever path the folder is reached, and differs for a copy of it.
func (f folder) socketName() string {
	id, _ := identify(string(f))
	return fmt.Sprintf("stord-%x-%x", id.device, id.inode)
}

// lockOrFind makes the folder and locks it, or else returns the daemon that has it.
func (f folder) lockOrFind(ctx context.Context) (*os.File, *notice, error) {
	if err := f.make(); err != nil {
		return nil, nil, f.explain(err)
	}
	lock, err := f.open(lockName, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, nil, f.explain(err)
	}
	running, err := f.contend(ctx, lock, syscall.LOCK_EX)
	if err != nil {
		lock.Close()
		return nil, nil, err
	}
	if running != nil {
		lock.Close()
		return nil, running, nil
	}
	return lock, nil, nil
}

// find returns the daemon that has the folder, or nil. It creates nothing.
func (f folder) find(ctx context.Context) (*notice, error) {
	lock, err := f.open(lockName, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, f.explain(err)
	}
	defer lock.Close()
	return f.contend(ctx, lock, syscall.LOCK_SH)
}

// contend waits until it has the lock, or a daemon's socket is live.
func (f folder) contend(ctx context.Context, lock *os.File, how int) (*notice, error) {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	for {
		err := syscall.Flock(int(lock.Fd()), how|syscall.LOCK_NB)
		switch {
		case err == nil:
			return nil, nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
			return nil, fmt.Errorf("lock %s: %w", lock.Name(), err)
		}
		n := f.lastNotice()
		if n.Socket.Name == f.socketName() && n.Socket.Live() {
			return &n, nil
		}
		if socket, err := control.Lookup(f.socketName()); err == nil {
			return &notice{Socket: socket}, nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("%s is locked by a process that has no control socket within reach; 'fuser %s' names it", f, lock.Name())
		}
	}
}
