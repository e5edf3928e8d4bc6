//go:build integration

package main

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const mib = 1 << 20

// TestWithDaemons runs what needs daemons that can be killed, as processes of their own.
func TestWithDaemons(t *testing.T) {
	bin := t.TempDir()
	if err := rig.Build(bin); err != nil {
		t.Fatal(err)
	}
	memory := rig.New(t, bin, "").Tmpfs(2048 * mib).Dir // A busy disk must cause no time-out.

	// These tests mostly wait, so more run at once than t.Parallel would allow.
	slots := make(chan struct{}, 6)
	var running sync.WaitGroup
	defer running.Wait()
	run := func(name string, test func(*rig.Rig)) {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(name, func(t *testing.T) { test(rig.New(t, bin, memory)) })
		})
	}
	both := func(name string, test func(operator)) {
		run(name+" with a gateway", func(h *rig.Rig) { test(operator{h, true}) })
		run(name+" without a gateway", func(h *rig.Rig) { test(operator{h, false}) })
	}
	both("recover from a syncing member", recoverFromASyncingMember)
	both("recover from a new member", recoverFromANewMember)
	both("recover from an old image", recoverFromAnOldImage)
	both("recover twice and interrupt one at its question", recoverTwiceAndInterruptOneAtItsQuestion)
	both("recover twice and interrupt one under way", recoverTwiceAndInterruptOneUnderWay)
	both("a member returns during the question", aMemberReturnsDuringTheQuestion)
	both("a member returns after the answer", aMemberReturnsAfterTheAnswer)
	both("the plan changes during the question", thePlanChangesDuringTheQuestion)
	both("lost members return after a recovery", lostMembersReturnAfterARecovery)
	both("lost members are wiped", lostMembersAreWiped)
	both("a replaced member returns", aReplacedMemberReturns)
	run("backups to a raw file and a qcow2 chain", backupsToARawFileAndAQcow2Chain)
	run("a second site", aSecondSite)
	run("copies with block devices", copiesWithBlockDevices)
	run("copies with plain NBD servers", copiesWithPlainNBDServers)
	both("a clone", aClone)
	run("a clone is cut short", aCloneIsCutShort)
	run("a member has moved", aMemberHasMoved)
	run("two members are killed", twoMembersAreKilled)
	run("a pool is larger than the free space", aPoolIsLargerThanTheFreeSpace)
	run("a device is too small", aDeviceIsTooSmall)
	run("logical sectors of 4096 bytes", logicalSectorsOf4096Bytes)
	run("physical sectors of 4096 bytes", physicalSectorsOf4096Bytes)
}

// operator gives commands, either through a running gateway or with none on the host.
type operator struct {
	*rig.Rig
	gatewayRuns bool
}

// command returns a command line for the pool. It first stops the gateway, if none is to run.
func (o operator) command(p *rig.Pool, words ...string) []string {
	o.T.Helper()
	argv := append([]string{"rmr-nbd"}, words...)
	if o.gatewayRuns {
		return argv
	}
	if p.Gateway.Running() {
		p.Gateway.Stop()
	}
	return append(argv, rig.MemberFlags(p.Members...)...)
}

// serveAgain replaces the gateway, which has exited if its client lost writes.
func serveAgain(p *rig.Pool, state string) {
	p.Host.T.Helper()
	p.Gateway.Signal(unix.SIGTERM)
	p.Gateway.Wait()
	p.Launch().AwaitState(state)
}

func write(p *rig.Pool, offset int64, fill byte) {
	p.Host.T.Helper()
	c := p.Connect()
	defer c.Close()
	p.Host.Must(c.WriteFUA(bytes.Repeat([]byte{fill}, mib), offset))
}

func verify(p *rig.Pool, offset int64, fill byte) {
	p.Host.T.Helper()
	c := p.Connect()
	defer c.Close()
	got := make([]byte, mib)
	p.Host.Must(c.Read(got, offset))
	if n := bytes.Count(got, []byte{fill}); n != mib {
		p.Host.T.Fatalf("only %d bytes of the MiB at %d are %q; it starts with %q", n, offset, fill, got[:8])
	}
}

// match returns the groups of a pattern that the text must match.
func match(h *rig.Rig, text, pattern string) []string {
	h.T.Helper()
	groups := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if groups == nil {
		h.T.Fatalf("nothing matches %#q in\n%s", pattern, text)
	}
	return groups
}

func lacks(h *rig.Rig, text, word string) {
	h.T.Helper()
	if strings.Contains(text, word) {
		h.T.Fatalf("%q is in\n%s", word, text)
	}
}

// dialogue is a command whose standard input is a terminal.
type dialogue struct {
	*rig.Process
	host     *rig.Rig
	keyboard *os.File
}

func startDialogue(h *rig.Rig, argv ...string) dialogue {
	h.T.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	h.Must(err)
	h.T.Cleanup(func() { keyboard.Close() })
	h.Must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	h.Must(err)
	shell := []string{"sh", "-c", fmt.Sprintf(`exec "$@" </dev/pts/%d`, number), "sh"}
	return dialogue{h.Start(slices.Concat(shell, argv)...), h, keyboard}
}

func (d dialogue) awaitQuestion() {
	d.host.T.Helper()
	d.Await(`Go ahead\?`)
}

func (d dialogue) agree() {
	d.host.T.Helper()
	_, err := d.keyboard.WriteString("y\n")
	d.host.Must(err)
}
