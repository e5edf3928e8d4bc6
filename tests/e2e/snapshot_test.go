//go:build integration

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func TestSnapshotUndoesDamage(t *testing.T) {
	const size = 16 * mib
	h := parallel(t)
	p := h.Create("vol", size, h.Stords(3)).Serve()
	h.Run("rmr-nbd", "set", "vol", "--snapshot-space", "32M")
	a := newAlbum(p, size)
	h.Must(os.Mkdir(h.Path("tree"), 0o700))
	h.Must(os.WriteFile(h.Path("tree/file"), random(4*mib), 0o600))
	h.Run("mkfs.ext4", "-q", "-d", "tree", "good", "16M")
	h.Run("nbdcopy", "--flush", "good", p.URI())
	a.data = readAll(p)
	a.take("good")
	checkFileSystem := func() int {
		h.Run("nbdcopy", p.URI(), "copy")
		return h.Try("e2fsck", "-fn", "copy").Status
	}

	h.Run("qemu-io", "-f", "raw", p.URI(), "-c", "write -P 0x5a 1 3000001", "-c", "write -z 4M 2M", "-c", "discard 6M 10M", "-c", "flush")
	if checkFileSystem() == 0 {
		t.Fatal("the damage goes unnoticed")
	}
	a.data = readAll(p)
	a.take("damaged")

	client := p.Connect()
	h.Expect(1, "cannot roll back.*stop or disconnect what uses the pool", a.command("rollback", "good", "--yes")...)
	client.Close()
	a.check()

	reader := a.export("damaged") // is no obstacle
	a.rollBack("good")
	h.Must(difference("the snapshot that was being read", readExport(h, reader), a.held["damaged"]))
	h.Expect(0, "identical", "qemu-img", "compare", "-f", "raw", "-F", "raw", "good", p.URI())
	if status := checkFileSystem(); status != 0 {
		t.Fatalf("after the rollback e2fsck exits with %d", status)
	}
	a.checkAll()

	// The newer snapshot undoes the rollback, also without a gateway.
	p.Gateway.Stop()
	a.rollBack("damaged", rig.MemberFlags(p.Members...)...)
	p.Serve()
	a.checkAll()
}

func TestAStuckSnapshotRollbackCanBeAbandoned(t *testing.T) {
	const size = 4 * mib
	h := parallel(t)
	p := h.Create("vol", size, h.Stords(2)).Serve()
	a := newAlbum(p, size)
	a.take("lost")
	a.write(0, 16*kib)
	a.take("good")
	a.take("spare")
	a.write(mib, 64*kib)
	for _, m := range p.Members {
		spoil(m, "vol", random(4*kib), size) // the first copy, which only the oldest snapshot has
	}
	h.Expect(1, "no rollback is under way", a.command("abandon", "--yes")...)

	const hint = "the rollback to lost goes on when it can.*: rmr-nbd snapshot abandon vol"
	h.Expect(1, hint, a.command("rollback", "lost", "--yes")...)
	h.Expect(2, "(?s)pool vol: waiting.*"+hint+".*rollback +to snapshot lost", "rmr-nbd", "status", "vol")
	h.Expect(1, "problem +pool vol: snapshots: the rollback to lost is stuck", "rmr-nbd", "doctor", "vol")

	// The commands that could remove a cause work meanwhile.
	h.Expect(1, `(?s)offset 4194304 \(in the snapshot space\).*holds no live data`, "rmr-nbd", "scrub", "vol", "--repair")
	h.Run("rmr-nbd", "set", "vol", "--snapshot-space", "2M")
	a.delete("spare")

	h.Expect(1, "a mixture of old and new data; give --yes", a.command("abandon")...)
	h.Run(a.command("abandon", "--yes")...)
	a.delete("lost")
	a.rollBack("good")
	a.checkAll()
}

func TestSnapshotsOutliveEveryMember(t *testing.T) {
	const size = 8 * mib
	h := parallel(t)
	p := h.Create("vol", size, h.Stords(3)).Serve()
	h.Run("rmr-nbd", "set", "vol", "--snapshot-space", "8M")
	a := newAlbum(p, size)
	for i, old := range p.Members {
		a.take(fmt.Sprint("before", i+1))
		a.write(i*mib+512, mib)
		old.Kill()
		a.write(5*mib, 64*kib)
		p.Members[i] = h.NewStord().Start()
		h.Run("rmr-nbd", "member", "replace", "vol", fmt.Sprint(i+1), p.Members[i].Addr(), "--yes")
		a.write(6*mib, 64*kib)
		a.checkAll()
	}

	// A new gateway has only the new members' index.
	p.Gateway.Stop()
	p.Serve()
	a.checkAll()
	h.Expect(0, "no difference", "rmr-nbd", "scrub", "vol")
	for _, m := range p.Members {
		checkRecipe(a.image, m.File("vol"))
	}
}

func TestSnapshotsOnBlockDevices(t *testing.T) {
	const size = 16 * mib
	h := parallel(t)
	members := h.Stords(2)
	devices := []string{h.Loop(h.Sparse(21 * mib)), h.Loop(h.Sparse(32 * mib))}
	for i, m := range members {
		m.Do("store", "add", "vol", devices[i])
	}
	p := h.Create("vol", size, members).Serve()
	a := newAlbum(p, size)
	a.take("one")
	if s := p.Status(); s.Size != size || s.SnapshotSpace < 2*mib || s.SnapshotSpace >= size/4 {
		t.Fatalf("size %d and snapshot space %d; want %d, and what the smaller device has left", s.Size, s.SnapshotSpace, size)
	}
	h.Expect(1, "the device of member 1 .* has no more", "rmr-nbd", "set", "vol", "--snapshot-space", "8M")
	a.write(512, 512*kib)
	a.take("two")
	a.write(size-512*kib, 512*kib)

	p.Gateway.Kill()
	for _, m := range members {
		m.Kill()
		m.Start()
	}
	p.Serve()
	a.checkAll()
	a.rollBack("one")
	a.delete("one")
	a.checkAll()

	stopAll(p)
	for _, device := range devices {
		h.Expect(0, `size +16 MiB .*\n *for snapshots +\d`, "rmr-stord", "inspect", device)
		checkRecipe(a.image, device)
	}
}

// checkRecipe reads a store as the manual says, and demands the pool's data and nothing else.
func checkRecipe(im *image, store string) {
	h := im.pool.Host
	h.T.Helper()
	manual, err := os.ReadFile("../../docs/failures.md")
	h.Must(err)
	recipe := regexp.MustCompile("(?s)\nstore=[^\n]*\n(.*?)```").FindSubmatch(manual)
	if recipe == nil {
		h.T.Fatalf("the manual has no recipe for reading a store")
	}
	script := "store=$0\n" + string(recipe[1]) + `trap 'losetup --detach $loop' EXIT; cat $loop`
	h.Must(difference(store, []byte(h.Run("sh", "-ec", script, store)), im.data))
}

func TestSnapshotsAndRelease1(t *testing.T) {
	const size = 4 * mib
	old, today := releases(t)
	h := parallel(t)
	members := append(h.Stords(2), h.With(old).NewStord().Start())
	p := h.With(old).Create("vol", size, members).Serve()
	a := newAlbum(p, size)
	create := a.command("create", "one")
	h.Expect(1, fmt.Sprintf(`its gateway \(pid %d\) is too old for snapshots`, p.Gateway.PID()), create...)
	serveWith := func(bin string) {
		p.Gateway.Stop()
		p.Host = h.With(bin)
		p.Serve()
	}

	// The refusal changes nothing, so release 1 still serves the pool.
	serveWith(today)
	refusal := h.Expect(1, "member 3 .*"+regexp.QuoteMeta(members[2].Addr())+".* too old for snapshots", create...)
	if strings.Count(refusal.Stderr, "too old") != 1 {
		t.Errorf("it blames a new daemon too: %s", refusal.Stderr)
	}
	serveWith(old)
	a.check()

	members[2].Stop()
	members[2].Host = h
	members[2].Start()
	serveWith(today)
	a.take("one")
	a.write(0, 512*kib)

	for _, state := range []string{"with a snapshot", "after its deletion"} {
		t.Log(state)
		p.Gateway.Stop()
		refused := p.From(h.With(old)).Launch()
		refused.Await("it names the version", func(s rig.PoolStatus) bool { return strings.Contains(s.Member(1).Reason+s.Reason, "version") })
		if _, err := rig.Dial(p.Socket(), p.Name); err == nil {
			t.Fatal("release 1 offers the pool")
		}
		refused.Gateway.Kill()
		p.Serve()
		a.checkAll()
		for _, name := range a.listed() {
			a.delete(name)
		}
	}
}
