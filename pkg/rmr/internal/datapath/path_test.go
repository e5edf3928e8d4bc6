package datapath

import (
	"context"
	"errors"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// The rest of the data path is tested through package rmr, against real members.
func TestABrokenInvariantEndsThePathAndIsReported(t *testing.T) {
	p := New(Config{Pool: "vol", Runtime: sched.OrSystem(nil), Depth: 4})
	impossible := wire.View{ID: wire.ViewID{Epoch: 1}, Size: 4096, W: 1, Active: 0b01, Complete: 0b10}
	p.SetRoute(&Route{View: impossible})
	for _, op := range []Op{Read, Write} {
		r := &Request{Op: op}
		r.SetData(make([]byte, 512))
		if err := p.Do(context.Background(), r); !errors.Is(err, invariant.ErrBroken) {
			t.Fatalf("got %v", err)
		}
	}
	if p.TakeNews().Panic == nil {
		t.Error("the controller is not told")
	}
	p.AwaitEnd()
}

// A poll that retired the write would leave the members that took it in no doubt, and the
// undo may never arrive.
func TestAWriteIsNotRetiredWhileItIsUndone(t *testing.T) {
	p := New(Config{Pool: "vol", Runtime: sched.OrSystem(nil), Depth: 4})
	s := p.slots.take(p, &Request{Op: Write}, span{0, 512})
	s.takeNumber()
	s.takeNumber()
	if upTo := p.State().AckedUpTo; upTo != 0 {
		t.Errorf("writes up to %d count as ended", upTo)
	}
}
