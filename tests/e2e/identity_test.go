//go:build integration

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func TestRolledBackStore(t *testing.T) {
	h := parallel(t)
	p, im := serveThree(h, 8*mib)
	im.write(0, 8*mib)
	m := p.Members[0]
	rollBack := func(old string) {
		h.Run("cp", old, m.File("vol"))
		m.Start()
	}
	snapshot := func() string {
		m.Stop()
		p.AwaitMember(1, out...)
		old := h.Copy(m.File("vol"))
		m.Start()
		p.AwaitState("healthy")
		im.write(mib, 4*mib)
		return old
	}

	// Its peers have no record of what the old image lacks.
	old := snapshot()
	m.Stop()
	p.AwaitMember(1, out...)
	h.Run("rmr-nbd", "sync", "pause", "vol")
	rollBack(old)
	p.AwaitMember(1, "syncing")
	im.check()
	h.Run("rmr-nbd", "sync", "resume", "vol")
	im.checkCopies()

	// Nor is it a vote.
	old = snapshot()
	stopAll(p)
	rollBack(old)
	p.Members[1].Start()
	p.Launch().AwaitState("waiting")
	staysWaiting(p)
	p.Members[2].Start()
	im.checkCopies()
}

func TestCopiedStoreNeverCountsTwice(t *testing.T) {
	h := parallel(t)
	p, im := serveThree(h, 8*mib)
	im.write(0, 4*mib)
	stopAll(p)
	original, twin := p.Members[0], h.NewStord()
	h.Run("cp", "-a", original.Dir, twin.Dir)
	original.Start()
	twin.Start()

	// Writes need two copies, and there is one.
	p.Launch(rig.MemberFlags(twin)...)
	awaitNeeded(p, 2, 3)
	staysWaiting(p)

	p.Members[1].Start()
	if s := p.AwaitState("degraded"); s.Copies != 2 || len(s.Members) != 3 {
		t.Fatalf("with the copy beside two members: %+v", s)
	}
	im.write(2*mib, 4*mib)
	p.Members[2].Start()
	im.checkCopies(p.Members[1:]...)
	if im.compareStore(original) != nil && im.compareStore(twin) != nil {
		t.Fatal("neither the original nor the copy has the data")
	}
}

func TestMemberNamedTwiceCountsOnce(t *testing.T) {
	h := parallel(t)
	double := h.NewStord()
	double.Listen = append(double.Listen, "tcp://"+rig.Loopback()+":0")
	a, b := double.Start().Listen[0], double.Listen[1]
	create := []string{"rmr-nbd", "create", "vol", "--size", "8M", "--member", a, "--member"}
	h.Expect(1, "same node", append(create, b)...)
	if got := h.Try(append(create, a)...); got.Status == 0 || !strings.Contains(got.Stderr, "twice") {
		t.Fatalf("create with one address twice: %+v", got)
	}

	p := h.Create("vol", 8*mib, append([]*rig.Stord{double}, h.Stords(2)...))
	p.Members[1].Stop()
	p.Members[2].Stop()
	p.Members = nil
	awaitNeeded(p.Launch("--member", a, "--member", b), 2, 3)
	staysWaiting(p)
}

func TestSwappedAndForeignDisks(t *testing.T) {
	h := parallel(t)
	members := h.Stords(3)
	node := members[0]
	disks := []string{h.Loop(h.Sparse(32 * mib)), h.Loop(h.Sparse(32 * mib))}
	name := func(link, disk string) { h.Run("ln", "-sfn", disk, link) }
	name("sda", disks[0])
	name("sdb", disks[1])
	node.Do("store", "add", "one", h.Path("sda"))
	node.Do("store", "add", "two", h.Path("sdb"))
	one, two := h.Create("one", 8*mib, members).Serve(), h.Create("two", 8*mib, members).Serve()
	images := []*image{newImage(one, 8*mib), newImage(two, 8*mib)}
	restart := func(rename func()) {
		node.Stop()
		for _, im := range images {
			im.write(0, 4*mib)
		}
		rename()
		node.Start()
	}

	restart(func() {
		name("sda", disks[1])
		name("sdb", disks[0])
	})
	for _, im := range images {
		im.checkCopies()
	}

	foreign := h.Sparse(32 * mib)
	h.Run("mkfs.ext4", "-q", foreign)
	before, err := os.ReadFile(foreign)
	h.Must(err)
	device := h.Loop(foreign)
	restart(func() { name("sdb", device) })
	one.Await("it says what is wrong with member 1", func(s rig.PoolStatus) bool {
		return s.Member(1).State == "failed" && strings.Contains(s.Member(1).Reason, "ext")
	})
	images[0].write(0, 8*mib)
	images[0].check()
	images[1].checkCopies()
	if got := h.Try("rmr-nbd", "member", "replace", "one", "1", node.Addr(), "--yes"); got.Status == 0 {
		t.Error("the foreign disk replaced the member")
	}
	h.Expect(1, "ext", "rmr-stord", "store", "add", "one", "sdb", "--dir", node.Dir)

	restart(func() { name("sdb", disks[0]) })
	images[0].checkCopies()
	after, err := os.ReadFile(device)
	h.Must(err)
	h.Must(difference("the foreign disk", after, before))
}

func TestLargeSectors(t *testing.T) {
	const cause = "4096-byte sectors.*512-byte blocks"
	h := parallel(t)
	members := h.Stords(3)
	for _, pool := range []string{"vol", "small"} {
		members[0].Do("store", "add", pool, h.Loop(h.Sparse(32*mib), "--sector-size", "4096"))
	}
	h.Expect(1, cause, append([]string{"rmr-nbd", "create", "vol", "--size", "8M", "--block-size", "512"}, rig.MemberFlags(members...)...)...)

	small := h.Create("small", 8*mib, members[1:]).Serve()
	h.Expect(1, cause, "rmr-nbd", "member", "add", "small", members[0].Addr())
	if s := small.Status(); s.State != "healthy" || len(s.Members) != 2 {
		t.Fatalf("after the refusal: %+v", s)
	}

	// The cure that the error names works, on the same disk.
	im := newImage(h.Create("vol", 8*mib, members, "--block-size", "4096").Serve(), 8*mib)
	im.write(4*kib, 4*mib)
	members[0].Kill()
	im.write(124*kib, 8*kib)
	members[0].Start()
	im.checkCopies()
}
