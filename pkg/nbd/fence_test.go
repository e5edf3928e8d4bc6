package nbd

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

func TestWriteOfALostConnectionCannotLandOnNewerData(t *testing.T) {
	for _, network := range []string{"unix", "tcp"} {
		t.Run(network, func(t *testing.T) {
			r := newRig(t, Limits{Requests: 1}, ExportConfig{})
			r.addr = r.listen(network, nil)
			r.disk.hold(func(r *testRequest) bool { return r.Op == OpWrite && r.Data[0] == 1 })
			t.Cleanup(r.disk.release)
			write := header{kind: nbdproto.CmdWrite, length: 512}
			old := r.open()
			old.send(write, 1)
			old.send(write, 1) // waits for the first, so the server has not yet read to the end
			eventually(t, "the write is held", func() bool { return r.disk.holding() == 1 })
			old.Close()

			p := r.open()
			p.send(write, 2)
			never(t, "the new write overtook the old", func() bool { return r.disk.count(OpWrite) > 1 })
			r.disk.release()
			p.expect(0, 0)
			check(t, r.export.Remove(patient(t)))
			if got := r.disk.bytesAt(0, 1)[0]; got != 2 {
				t.Errorf("the block holds write %d", got)
			}
		})
	}
}

// Linux moves a dead socket's requests to the others, which have written before.
func TestUnreadWriteOfALostConnectionCannotLandOnASiblings(t *testing.T) {
	r := newRig(t, Limits{TotalBytes: 1 << 20}, ExportConfig{})
	sibling, old, hog := r.open(), r.open(), r.open()
	sibling.roundTrip(0, 512, 9)
	r.disk.hold(func(r *testRequest) bool { return r.Op == OpRead })
	read, write := header{kind: nbdproto.CmdRead, length: 1 << 20}, header{kind: nbdproto.CmdWrite, length: 512}
	hog.send(read, 0)
	eventually(t, "the read holds all memory", func() bool { return r.disk.holding() == 1 })
	read.length /= 2
	old.put(read.bytes(), write.bytes(), pattern(1, 512))
	eventually(t, "the old connection waits for memory", func() bool {
		r.server.budget.mu.Lock()
		defer r.server.budget.mu.Unlock()
		return len(r.server.budget.waiters) == 1
	})
	old.Close()

	sibling.send(write, 2)
	sibling.expect(0, 0)
	r.disk.finish(r.disk.take(t, 1)[0], nil)
	hog.expect(0, 0)
	hog.get(1 << 20)
	eventually(t, "the old connection is gone or writes", func() bool {
		return len(r.export.listClients()) == 2 || r.disk.count(OpWrite) > 2
	})
	r.disk.release()
	check(t, r.export.Remove(patient(t)))
	if got := r.disk.bytesAt(0, 1)[0]; got != 2 {
		t.Errorf("the block holds write %d", got)
	}
}

func TestHalfClosedClientThatTakesNoRepliesHoldsUpNoWrite(t *testing.T) {
	r := newRig(t, Limits{Requests: 1, Stall: 20 * time.Millisecond}, ExportConfig{})
	old := r.open()
	read := header{kind: nbdproto.CmdRead, length: rigSize}.bytes()
	old.put(read, read)
	check(t, old.Conn.(*net.UnixConn).CloseWrite())
	r.open().roundTrip(0, 512, 1)
	r.awaitLog(errStalled.Error())
}

// The test stands in for the driver. No supervisor runs, as if it were slow to notice.
func TestRepeatOnASiblingSocketIsNotSubmitted(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	r.disk.hold(all)
	sockets, err := newSockets(2)
	check(t, err)
	g := newGeneration(r.export, sockets, new(lateResults))
	g.start()
	send := func(i int, b []byte) {
		_, err := unix.Write(sockets[i].theirs, b)
		check(t, err)
	}
	write := append(header{kind: nbdproto.CmdWrite, length: 512}.bytes(), pattern(1, 512)...)
	// The first socket's reader stops at DISC, and so cannot notice what follows either.
	send(0, append(write, header{kind: nbdproto.CmdDisc}.bytes()...))
	<-g.conns[0].readDone
	check(t, unix.Shutdown(sockets[0].theirs, unix.SHUT_RDWR))
	send(1, write)
	eventually(t, "the repeat is read", func() bool { return g.conns[1].aborted.Load() || r.disk.holding() == 2 })
	if n := r.disk.holding(); n != 1 {
		t.Errorf("the device has %d writes", n)
	}
	if !g.end() {
		t.Error("DISC was missed")
	}
	never(t, "done with a write at the device", func() bool { return isClosed(g.done) })
	r.disk.release()
	<-g.done
}

func TestLateResults(t *testing.T) {
	var late lateResults
	zero, write := &Command{Op: OpZero, Offset: 512, Length: 1024}, &Command{Op: OpWrite, Offset: 1024, Length: 512}
	for name, c := range map[string]struct {
		between *Command
		want    bool
	}{
		"a write before it": {&Command{Op: OpWrite, Length: 512}, true},
		"a write after it":  {&Command{Op: OpWrite, Offset: 1536, Length: 512}, true},
		"a write into it":   {write, false},
		"the same with FUA": {&Command{Op: OpZero, FUA: true, Offset: 512, Length: 1024}, false},
	} {
		late.note(zero)
		if late.takeRepeat(c.between) || late.takeRepeat(zero) != c.want || late.takeRepeat(zero) {
			t.Errorf("wrong after %s", name)
		}
	}
	if late.note(write); late.takeRepeat(write) {
		t.Error("a write, whose data may differ, was taken for a repeat")
	}
}
