package stord

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
)

// answerTimeout bounds calls that wait for no disk.
const answerTimeout = 30 * time.Second

// Admin manages the daemon and the stores of one folder.
type Admin struct{ dir folder }

// NewAdmin returns the Admin of a folder, which need not exist yet.
func NewAdmin(dir string) (Admin, error) {
	f, err := newFolder(dir)
	return Admin{f}, err
}

// Command spells an rmr-stord command for this folder, so that a message can suggest it.
func (a Admin) Command(words ...string) string { return a.dir.command(words...) }

// Status asks the daemon. Its error is [control.ErrNotRunning] if there is none.
func (a Admin) Status(ctx context.Context) (Status, error) {
	return ask(ctx, a.dir, statusMethod, control.None{})
}

// Disconnect has the daemon drop a path, which its client will dial again.
func (a Admin) Disconnect(ctx context.Context, pathName string) error {
	_, err := ask(ctx, a.dir, disconnectMethod, pathName)
	return err
}

// ResetStats has the daemon zero its counters.
func (a Admin) ResetStats(ctx context.Context) error {
	_, err := ask(ctx, a.dir, resetMethod, control.None{})
	return err
}

func ask[Request, Answer any](ctx context.Context, dir folder, m control.Method[Request, Answer], r Request) (answer Answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	running, err := dir.find(ctx)
	if err != nil {
		return answer, err
	}
	if running == nil {
		if err := dir.checkHidden(); err != nil {
			return answer, err
		}
		return answer, fmt.Errorf("%s: %w; start it with %s, or choose another with --dir", dir, control.ErrNotRunning, dir.command("serve"))
	}
	return m.Call(ctx, running.Socket, r, nil)
}

// List describes the stores as the daemon has them or, without one, as it would find them.
func (a Admin) List(ctx context.Context) (Stores, error) {
	status, err := a.Status(ctx)
	if !errors.Is(err, control.ErrNotRunning) {
		return status.Stores, err
	}
	if err := a.exists(); err != nil {
		return Stores{}, err
	}
	c, err := openCatalog(a.dir)
	if err != nil {
		return Stores{}, err
	}
	c.readOnly = true
	c.attachAll()
	return c.stores(), nil
}

// Remove stops a pool's store and takes it off the list, and returns its path.
// The disk keeps its data. Unless forced, it refuses while a gateway uses the store.
func (a Admin) Remove(ctx context.Context, pool string, force bool) (string, error) {
	if err := a.exists(); err != nil {
		return "", err
	}
	return removeEdit.run(ctx, a.dir, storeRequest{Pool: pool, Force: force})
}

func (a Admin) exists() error {
	if _, err := os.Stat(a.dir.String()); err != nil {
		return fmt.Errorf("%w; give the daemon's folder with --dir", err)
	}
	return nil
}
