//go:build integration

package main

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func aClone(h operator) {
	o := newOrigin(h.Rig, 2)
	o.snapshot("one")
	want := h.Copy(o.model)
	changeForADay(o, 1)
	h.Run(h.command(o.Pool, "clone", "vol@one", "twin")...)

	twin := (&rig.Pool{Host: h.Rig, Name: "twin", Members: o.Members}).Serve()
	requireEqual(h.Rig, want, twin.URI())
	for _, m := range twin.Members {
		requireAtMost(h.Rig, "the clone's store", h.Allocated(m.File("twin")), 17*mib)
	}

	// A clone that is whole is never replaced, and needs nothing of its origin.
	twin.Gateway.Stop()
	h.Expect(1, "pool twin: it exists already", h.command(o.Pool, "clone", "vol@one", "twin")...)
	if o.Gateway.Running() {
		o.Gateway.Stop()
	}
	h.Run(append([]string{"rmr-nbd", "delete", "vol", "--yes"}, rig.MemberFlags(o.Members...)...)...)
	requireEqual(h.Rig, want, twin.Serve().URI())
}

func aCloneIsCutShort(h *rig.Rig) {
	o := newOrigin(h, 1, "--io-timeout", "5m")
	o.snapshot("one")
	node := h.Stords(1)[0]
	twin := &rig.Pool{Host: h, Name: "twin", Members: []*rig.Stord{node}}
	onNode := func(words ...string) []string {
		return slices.Concat([]string{"rmr-nbd"}, words, rig.MemberFlags(node))
	}
	startClone := func() *rig.Process {
		command := h.Start(onNode("clone", "vol@one", "twin")...)
		command.Await("clone: 0%")
		h.Run("test", "-e", node.File("twin"))
		return command
	}

	// A clone cannot end while it cannot read its origin.
	o.Members[0].Freeze()
	command := startClone()
	command.Signal(unix.SIGINT)
	command.Expect(1, "interrupted")
	h.Run("test", "!", "-e", node.File("twin"))

	startClone().Kill()
	o.Members[0].Thaw()
	h.Eventually("the clone is let go", func() bool {
		return rig.JSON[rig.PoolStatus](h, onNode("status", "twin", "--json")...).Holder == ""
	})
	h.Expect(3, "unfinished clone.*run it again", onNode("serve", "twin", "--takeover")...)
	h.Expect(1, "unfinished clone", onNode("snapshot", "create", "twin", "early")...)
	match(h, h.Try(onNode("status", "twin")...).Stdout, "unfinished clone")

	h.Run(onNode("clone", "vol@one", "twin")...)
	requireEqual(h, o.model, twin.Serve().URI())
}
