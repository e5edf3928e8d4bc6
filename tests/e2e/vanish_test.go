//go:build integration

package e2e

import (
	"bytes"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// awaitFailed waits until the gateway has a member out, and gives the cause.
func awaitFailed(p *rig.Pool, id int, cause string) rig.PoolStatus {
	p.Host.T.Helper()
	return p.Await("a member has failed with "+cause, func(s rig.PoolStatus) bool {
		return s.Member(id).State == "failed" && strings.Contains(s.Member(id).Reason, cause)
	})
}

func TestDeletedStoresStopCounting(t *testing.T) {
	h := parallel(t)
	p, im := serveThree(h, 8*mib)
	im.write(0, 4*mib)
	rescued, replaced := p.Members[0], p.Members[1]

	// The pool is idle, so no request can be what notices.
	h.Must(os.Remove(replaced.File("vol")))
	awaitFailed(p, 2, "deleted")
	im.write(4*mib, mib)
	h.Must(os.Remove(rescued.File("vol")))
	if s := awaitFailed(p, 1, "deleted"); s.State != "waiting" || s.Member(3).SafeToStop {
		t.Fatalf("with one real copy left: %+v", s)
	}

	// The manual's rescue.
	h.Expect(1, "deleted.*--force", "rmr-stord", "store", "remove", "vol", "--dir", rescued.Dir)
	store := rescued.Store("vol")
	if store.State != "unavailable" {
		t.Errorf("its own daemon calls it %s", store.State)
	}
	h.Run("cp", "--sparse=always", regexp.MustCompile(`/proc/\d+/fd/\d+`).FindString(store.Problem), rescued.File("vol"))
	rescued.Stop()
	rescued.Start()
	p.AwaitMember(1, "normal")
	im.check()

	h.Run("rmr-nbd", "member", "replace", "vol", "2", replaced.Addr(), "--yes")
	im.checkCopies()
}

func TestHiddenStoresHealWhenTheyAreBack(t *testing.T) {
	h := parallel(t)
	p, im := serveThree(h, 8*mib)
	im.write(0, 4*mib)
	m := p.Members[2]
	file := m.File("vol")
	for cause, hide := range map[string]func() (restore func()){
		"mounted over": func() func() { return h.Cover(m.Dir) },
		"replaced by another file": func() func() {
			twin := h.Copy(file)
			h.Must(os.Link(file, h.Path("original")))
			h.Must(os.Rename(twin, file))
			return func() { h.Must(os.Rename(h.Path("original"), file)) }
		},
	} {
		restore := hide()
		if s := awaitFailed(p, 3, cause); s.Copies != 2 {
			t.Errorf("%s: %d copies count", cause, s.Copies)
		}
		im.write(2*mib, mib)
		restore()
		im.checkCopies()
	}
}

func TestTruncatedStoreResyncsInFull(t *testing.T) {
	const size = 32 * mib
	for name, between := range map[string]func(m *rig.Stord){
		"running": func(*rig.Stord) {},
		"killed":  func(m *rig.Stord) { m.Kill(); m.Start() },
		"stopped": func(m *rig.Stord) { m.Stop(); m.Start() },
	} {
		t.Run(name, func(t *testing.T) {
			h := parallel(t)
			p, im := serveThree(h, size)
			im.write(0, size)
			m, c := p.Members[0], p.Connect()

			// No flush and no new region: nothing but the reads can notice in time.
			h.Must(os.Truncate(m.File("vol"), 9*mib))
			h.Must(c.Write(im.data[size-mib:][:4*kib], size-mib))
			between(m)
			im.check()

			h.Eventually("the member has fetched what it lost", func() bool { return m.Store("vol").SyncedBytes >= size-9*mib })
			im.checkCopies()
		})
	}
}

func TestTruncatedOnlyCopyServesNoZeros(t *testing.T) {
	h := parallel(t)
	p := h.Create("vol", 8*mib, h.Stords(1)).Serve("--wait-timeout", "1s")
	im, m, c := newImage(p, 8*mib), p.Members[0], p.Connect()
	im.write(0, 8*mib)

	h.Must(os.Truncate(m.File("vol"), 3*mib))
	_ = c.Write(im.data[7*mib:][:4*kib], 7*mib) // it fails if the member has noticed
	if got := make([]byte, 4*kib); c.Read(got, 4*mib) == nil {
		t.Fatalf("a read of the lost part gave %x", got[:8])
	}
	p.Await("it names the cause", func(s rig.PoolStatus) bool {
		return s.State == "waiting" && strings.Contains(s.Member(1).Reason, "truncated")
	})

	p.Gateway.Stop()
	m.Kill()
	m.Start()
	p.Launch().Await("the store has no vote", func(s rig.PoolStatus) bool { return strings.Contains(s.Reason, "complete copy") })
	h.Run("rmr-nbd", "recover", "vol", "--from", "1", "--yes")
	p.AwaitState("healthy")
	if got := readAll(p); !bytes.Equal(got[:2*mib], im.data[:2*mib]) {
		t.Fatal("what was left of the store is not served after a recovery")
	}
}
