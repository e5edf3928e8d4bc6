//go:build integration

package e2e

import (
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func checkArgs(node *rig.Stord, args ...string) []string {
	return append([]string{"rmr-stord", "check", "--dir", node.Dir}, args...)
}

func TestCheckPacesARollingRestart(t *testing.T) {
	h := parallel(t)
	p := h.Create("vol", 8*mib, h.Stords(3), "--min-copies", "2").Serve()
	first, second := p.Members[0], p.Members[1]
	h.Expect(0, "^this node is safe to stop\n$", checkArgs(first, "safe-to-stop")...)

	h.Run("rmr-nbd", "sync", "pause", "vol")
	first.Stop()
	p.AwaitMember(1, out...)
	h.Must(p.Connect().WriteFUA(make([]byte, mib), 0))
	h.Expect(1, "not running", checkArgs(first, "safe-to-stop", "--wait", "1h")...)
	h.Expect(1, `not safe to stop; pool vol: it needs this node while member 1 \(.*reconnecting`, checkArgs(second, "safe-to-stop")...)
	h.Expect(0, "is ready", checkArgs(second, "ready")...)

	waiter := h.Start(checkArgs(second, "safe-to-stop", "--wait", "1h")...)
	first.Start()
	p.AwaitMember(1, "syncing")
	h.Expect(1, "not ready; pool vol: member 1 .*syncing", checkArgs(first, "ready", "--wait", "1s")...)
	h.Expect(0, "is safe to stop", checkArgs(first, "safe-to-stop")...)
	if !waiter.Running() {
		t.Fatalf("the wait ended during the resync:\n%s", waiter.Log())
	}

	h.Run("rmr-nbd", "sync", "resume", "vol")
	waiter.Expect(0, "is safe to stop")
	h.Expect(0, "is ready", checkArgs(first, "ready", "--wait", "1m")...)
}

func TestCheckWaitsOnlyWhereThatHelps(t *testing.T) {
	h := parallel(t)
	key := h.Path("key")
	h.Run("rmr-nbd", "keygen", key)
	nodes := h.Stords(2, "--key-file", key)
	h.Create("idle", 8*mib, nodes, "--key-file", key)
	h.Create("single", 8*mib, nodes[:1], "--key-file", key).Serve("--key-file", key)
	nodes[1].Stop()

	h.Expect(0, "is ready", checkArgs(nodes[0], "ready")...)
	h.Expect(0, "is safe to stop\nwarning: pool single: it has no copy to spare[^\n]*\n$", checkArgs(nodes[0], "safe-to-stop", "--key-file", key)...)
	wrongKey := h.Path("wrong")
	h.Run("rmr-nbd", "keygen", wrongKey)
	h.Expect(1, "not safe to stop; .*its members cannot tell: .*key", checkArgs(nodes[0], "safe-to-stop", "--key-file", wrongKey)...)
	h.Expect(2, "--wait", checkArgs(nodes[0], "ready", "--wait", "soon")...)
}
