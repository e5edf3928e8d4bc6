//go:build integration

package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// filledPool serves a pool whose first two MiB are full of 'a'.
func filledPool(h *rig.Rig, members int) *rig.Pool {
	h.T.Helper()
	p := h.Create("vol", 8*mib, h.Stords(members)).Serve()
	write(p, 0, 'a')
	write(p, mib, 'a')
	return p
}

func kill(p *rig.Pool, ids ...int) {
	for _, id := range ids {
		p.Members[id-1].Kill()
	}
}

// onlyMember3IsLeft returns a waiting pool.
func onlyMember3IsLeft(h *rig.Rig) *rig.Pool {
	h.T.Helper()
	p := filledPool(h, 3)
	kill(p, 1, 2)
	p.AwaitState("waiting")
	return p
}

func recoverFromASyncingMember(o operator) {
	p := filledPool(o.Rig, 3)
	o.Run("rmr-nbd", "sync", "pause", "vol")
	kill(p, 3)
	write(p, 4*mib, 'b')
	p.Members[2].Start()
	p.AwaitMember(3, "syncing")
	kill(p, 1, 2)
	p.AwaitState("waiting")

	out := o.Run(o.command(p, "recover", "vol", "--from", "3", "--yes")...)
	match(o.Rig, out, `(?s)NOT complete.*1048576 bytes at offset 4194304.*recovered from member 3`)
	if strings.Contains(out, "start the gateway again") != o.gatewayRuns {
		o.T.Fatalf("the gateway's client has lost writes, or there was no gateway, and it says:\n%s", out)
	}
	serveAgain(p, "degraded")
	verify(p, 0, 'a')
	verify(p, 4*mib, 0)
	write(p, mib, 'c')
	verify(p, mib, 'c')
}

func recoverFromANewMember(o operator) {
	p := filledPool(o.Rig, 2)
	o.Run("rmr-nbd", "sync", "pause", "vol")
	p.Members = append(p.Members, o.NewStord().Start())
	o.Run("rmr-nbd", "member", "add", "vol", p.Members[2].Addr())
	p.AwaitMember(3, "syncing")
	write(p, 4*mib, 'b')
	kill(p, 1, 2)
	p.AwaitState("waiting")

	out := o.Run(o.command(p, "recover", "vol", "--from", "3", "--yes")...)
	match(o.Rig, out, `(?s)NOT complete.*recovered from member 3`)
	serveAgain(p, "degraded")
	verify(p, 0, 0)
	verify(p, 4*mib, 'b')
}

func recoverFromAnOldImage(o operator) {
	p := filledPool(o.Rig, 3)
	third := p.Members[2]
	third.Stop()
	image := o.Copy(third.File("vol"))
	third.Start()
	p.AwaitState("healthy")
	write(p, mib, 'b')
	serveAgain(p, "healthy")
	kill(p, 1, 2, 3)
	o.Run("cp", image, third.File("vol"))
	third.Start()
	p.AwaitState("waiting")

	out := o.Run(o.command(p, "recover", "vol", "--from", "3", "--yes")...)
	match(o.Rig, out, `recovered from member 3`)
	serveAgain(p, "degraded")
	verify(p, mib, 'a')
}

// recoverTwice starts two commands at once, and returns when both have asked. Without a
// gateway, first is the one that holds the pool, and that the second talks to.
func recoverTwice(o operator, p *rig.Pool) (first, second dialogue) {
	o.T.Helper()
	command := o.command(p, "recover", "vol", "--from", "3")
	first = startDialogue(o.Rig, command...)
	second = startDialogue(o.Rig, command...)
	first.awaitQuestion()
	second.awaitQuestion()
	if sockets, _ := filepath.Glob(o.Path("nbd-vol.*.ctl")); len(sockets) != 1 {
		o.T.Fatalf("want one gateway, and got %v", sockets)
	}
	if strings.Contains(o.Try("rmr-nbd", "status", "vol").Stdout, fmt.Sprintf("a command (pid %d)", second.PID())) {
		return second, first
	}
	return first, second
}

func recoverTwiceAndInterruptOneAtItsQuestion(o operator) {
	p := onlyMember3IsLeft(o.Rig)
	first, second := recoverTwice(o, p)
	first.Signal(syscall.SIGINT)
	first.Expect(1, "nothing was changed")
	second.agree()
	second.Expect(0, "recovered from member 3")
	serveAgain(p, "degraded")
	verify(p, 0, 'a')
}

func recoverTwiceAndInterruptOneUnderWay(o operator) {
	p := onlyMember3IsLeft(o.Rig)
	first, second := recoverTwice(o, p)
	first.agree()
	second.agree()
	first.Await("recovering|no longer needed")
	second.Await("recovering|no longer needed")
	first.Signal(syscall.SIGINT)
	second.Expect(0, "recovered from member 3|no longer needed")
	serveAgain(p, "degraded")
	verify(p, 0, 'a')
}

// onlyADisabledMemberIsLeft returns a waiting pool of two, whose member 1 alone has 'b'.
func onlyADisabledMemberIsLeft(h *rig.Rig) *rig.Pool {
	h.T.Helper()
	p := filledPool(h, 2)
	h.Run("rmr-nbd", "member", "disable", "vol", "2")
	write(p, mib, 'b')
	kill(p, 1)
	p.AwaitState("waiting")
	return p
}

func aMemberReturnsDuringTheQuestion(o operator) {
	p := onlyADisabledMemberIsLeft(o.Rig)
	d := startDialogue(o.Rig, o.command(p, "recover", "vol", "--from", "2")...)
	d.awaitQuestion()
	p.Members[0].Start()
	o.Eventually("the pool serves", func() bool { return o.Try("rmr-nbd", "status", "vol").Status == 1 })
	d.agree()
	d.Expect(0, "recovery is no longer needed")
	serveAgain(p, "degraded")
	verify(p, mib, 'b')
}

// Either may win the race, and the command must say which did.
func aMemberReturnsAfterTheAnswer(o operator) {
	p := onlyADisabledMemberIsLeft(o.Rig)
	command := o.Start(o.command(p, "recover", "vol", "--from", "2", "--yes")...)
	command.Await("will hold what")
	p.Members[0].Start()
	command.Expect(0, "recovered from member 2|no longer needed")
	want := byte('b')
	if command.Count("recovered from member 2") > 0 {
		want = 'a'
	}
	p.Gateway.Signal(syscall.SIGTERM)
	p.Gateway.Wait()
	p.Launch().Await("it serves", func(s rig.PoolStatus) bool { return s.State == "degraded" || s.State == "healthy" })
	verify(p, mib, want)
}

// The user has agreed to lose what a member has, and that member is back, although not enough to serve.
func thePlanChangesDuringTheQuestion(o operator) {
	p := o.Create("vol", 8*mib, o.Stords(3), "--min-copies", "3").Serve()
	kill(p, 1, 2)
	p.AwaitState("waiting")
	d := startDialogue(o.Rig, o.command(p, "recover", "vol", "--from", "3")...)
	d.awaitQuestion()
	p.Members[0].Start()
	o.Eventually("member 1 is seen", func() bool {
		return !slices.Contains(p.Status().Needed, 1)
	})
	d.agree()
	d.Await(`(?s)and so has the plan.*member 1 is overwritten.*Go ahead\?`)
	lacks(o.Rig, d.Log(), "recovering")
	d.agree()
	d.Expect(0, "wipe the store of member 2 before")
}

// recoveredAndWritten returns a stopped pool, whose member 3 has gone on alone and has 'b'.
func recoveredAndWritten(o operator) (p *rig.Pool, advice string) {
	o.T.Helper()
	p = onlyMember3IsLeft(o.Rig)
	out := o.Run(o.command(p, "recover", "vol", "--from", "3", "--yes")...)
	serveAgain(p, "degraded")
	write(p, mib, 'b')
	p.Gateway.Stop()
	p.Members[2].Stop()
	return p, out[strings.Index(out, "recovered from"):]
}

func lostMembersReturnAfterARecovery(o operator) {
	p, advice := recoveredAndWritten(o)
	match(o.Rig, advice, `wipe the stores of members 1, 2 before their daemons start`)
	p.Members[0].Start()
	p.Members[1].Start()
	p.Launch().AwaitState("degraded")
	write(p, mib, 'c')
	if !o.gatewayRuns {
		p.Gateway.Stop()
	}

	p.Members[2].Start()
	if o.gatewayRuns {
		p.Gateway.Expect(3, "without members 1, 2; the writes .* are discarded")
	}
	p.Launch().AwaitState("healthy")
	status := o.Run("rmr-nbd", "status", "vol")
	for _, member := range []string{"member 1", "member 2"} {
		p.Gateway.Await(member + " was left out of a recovery.*discarded")
		match(o.Rig, status, `warning +`+member+` .*discarded`)
	}
	verify(p, mib, 'b')
}

// The commands that recover prints keep the lost members from ever serving.
func lostMembersAreWiped(o operator) {
	p, advice := recoveredAndWritten(o)
	remove := match(o.Rig, advice, `rmr-stord (store remove vol)\n`)[1]
	wipe := match(o.Rig, advice, `rmr-stord (store wipe) PATH`)[1]
	for _, lost := range p.Members[:2] {
		lost.Do(strings.Fields(remove)...)
		lost.Do(slices.Concat(strings.Fields(wipe), []string{lost.File("vol"), "--yes"})...)
		lost.Start()
	}
	p.Launch().AwaitState("waiting")
	p.Members[2].Start()
	p.AwaitState("degraded")
	o.Run("rmr-nbd", "member", "replace", "vol", "1", p.Members[0].Addr(), "--yes")
	o.Run("rmr-nbd", "member", "replace", "vol", "2", p.Members[1].Addr(), "--yes")
	p.AwaitState("healthy")
	verify(p, mib, 'b')
}
