package stord

import (
	"context"

	"github.com/rmr-nbd/rmr/internal/control"
)

const (
	statusMethod     = control.Method[control.None, Status]("status")
	disconnectMethod = control.Method[string, control.None]("disconnect")
	resetMethod      = control.Method[control.None, control.None]("reset-stats")
)

// edit is a step that the daemon does if it runs, and the command itself if not.
type edit[Answer any] struct {
	method control.Method[storeRequest, Answer]
	do     func(*catalog, context.Context, storeRequest) (Answer, error)
}

var (
	admitEdit  = edit[admission]{"admit", (*catalog).admit}
	reachEdit  = edit[control.None]{"reach", (*catalog).reach}
	enlistEdit = edit[bool]{"enlist", (*catalog).enlist}
	removeEdit = edit[string]{"remove", (*catalog).remove}
	forgetEdit = edit[bool]{"forget", (*catalog).forget}
)

func (e edit[Answer]) handle(mux *control.Mux, c *catalog) {
	e.method.Handle(mux, func(ctx context.Context, r storeRequest, _ control.Progress) (Answer, error) { return e.do(c, ctx, r) })
}

func (e edit[Answer]) run(ctx context.Context, dir folder, r storeRequest) (answer Answer, err error) {
	lock, running, err := dir.lockOrFind(ctx)
	if err != nil {
		return answer, err
	}
	if running != nil {
		return e.method.Call(ctx, running.Socket, r, nil)
	}
	defer lock.Close()
	if err := dir.checkHidden(); err != nil {
		return answer, err
	}
	c, err := openCatalog(dir)
	if err != nil {
		return answer, err
	}
	return e.do(c, ctx, r)
}

func (d *Daemon) methods() *control.Mux {
	mux := &control.Mux{Log: d.cfg.Log}
	admitEdit.handle(mux, d.catalog)
	reachEdit.handle(mux, d.catalog)
	enlistEdit.handle(mux, d.catalog)
	removeEdit.handle(mux, d.catalog)
	forgetEdit.handle(mux, d.catalog)
	statusMethod.Handle(mux, func(context.Context, control.None, control.Progress) (Status, error) { return d.Status(), nil })
	disconnectMethod.Handle(mux, func(_ context.Context, name string, _ control.Progress) (control.None, error) {
		return control.None{}, d.node.Server().Disconnect(name)
	})
	resetMethod.Handle(mux, func(context.Context, control.None, control.Progress) (control.None, error) {
		d.node.ResetStats()
		return control.None{}, nil
	})
	return mux
}
