//go:build integration

package main

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func fetch(h *rig.Rig, url string) (status int, body string) {
	h.T.Helper()
	answer, err := http.Get(url)
	h.Must(err)
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	h.Must(err)
	return answer.StatusCode, string(text)
}

func aReplacedMemberReturns(o operator) {
	p := filledPool(o.Rig, 3)
	former := p.Members[2]
	former.Kill()
	fresh := o.NewStord().Start()
	o.Run("rmr-nbd", "member", "replace", "vol", "3", fresh.Addr(), "--yes")
	p.AwaitState("healthy")
	former.Flags = []string{"--metrics", "127.0.0.1:0"}
	former.Start()
	metrics := "http://" + former.Await(`"address":"([^"]+)".*serving /metrics`)[1]
	before := former.Store("vol")

	add := o.command(p, "member", "add", "vol", former.Addr())
	o.Expect(1, "overwrite.*give --yes", add...)
	replace := o.command(p, "member", "replace", "vol", "2", former.Addr())
	o.Expect(1, "gives up member 2's copy.*overwrite.*give --yes", replace...)

	o.Eventually("the store knows", func() bool { return former.Store("vol").State == "replaced" })
	if after := former.Store("vol"); after.Writes != 0 || after.Size != before.Size {
		o.T.Fatalf("a refused command changed the store: %+v", after)
	}
	cure := "rmr-stord store remove vol"
	match(o.Rig, former.Do("status"), `(?s)vol +replaced.*`+cure)
	if status, body := fetch(o.Rig, metrics+"/healthz"); status != http.StatusServiceUnavailable || !strings.Contains(body, cure) {
		o.T.Fatalf("/healthz: %d %s", status, body)
	}
	_, body := fetch(o.Rig, metrics+"/metrics")
	match(o.Rig, body, `rmr_store_state\{pool="vol",state="replaced"\} 1`)
	match(o.Rig, body, `rmr_store_problem\{pool="vol"\} 1`)

	o.Expect(0, "member 4 is added", append(add, "--yes")...)
	serveAgain(p, "healthy")
	if status, body := fetch(o.Rig, metrics+"/healthz"); status != http.StatusOK {
		o.T.Fatalf("/healthz of the new member: %d %s", status, body)
	}
}

var pathCommands = regexp.MustCompile("rmr-nbd path (add|remove) [^`\n]*")

func aMemberHasMoved(h *rig.Rig) {
	p := filledPool(h, 2)
	moved, peer := p.Members[0], p.Members[1]
	peer.Stop()

	// move leaves the peer with something to fetch from a member that it cannot find.
	move := func() {
		p.Gateway.Stop()
		moved.Stop()
		moved.Listen = []string{"tcp://" + rig.Loopback() + ":0"}
		moved.Start()
	}
	mend := func(advice string) {
		commands := pathCommands.FindAllString(advice, -1)
		if len(commands) != 2 {
			h.T.Fatalf("want a command that adds and one that removes in\n%s", advice)
		}
		for _, command := range commands {
			h.Run("sh", "-c", command)
		}
	}
	write(p, mib, 'b')
	old := moved.Addr()
	h.Must(os.WriteFile(h.Path("nbd.toml"), []byte("[pool.vol]\nmember = ['"+old+"', '"+peer.Addr()+"']\n"), 0o600))
	move()
	peer.Start()
	p.Launch().AwaitMember(2, "syncing")
	doctor := h.Expect(1, regexp.QuoteMeta(old)+" in .*nbd.toml: it is no member's address", "rmr-nbd", "doctor", "vol", "--config", "nbd.toml")
	status := h.Expect(1, "its peers still dial "+regexp.QuoteMeta(old), "rmr-nbd", "status", "vol")
	for _, command := range pathCommands.FindAllString(status.Stdout, -1) {
		match(h, doctor.Stdout, regexp.QuoteMeta(command))
	}
	mend(status.Stdout)
	p.AwaitState("healthy")
	lacks(h, h.Run("rmr-nbd", "status", "vol"), "path add")

	// Without a gateway, the commands must name the members as well.
	h.Must(os.Remove(h.Path("nbd.toml")))
	flags := func(command string) []string {
		return append([]string{"rmr-nbd", command, "vol"}, rig.MemberFlags(p.Members...)...)
	}
	move()
	mend(h.Expect(2, "still dial", flags("status")...).Stdout)
	h.Run(flags("doctor")...)
	p.Serve()
	move()
	mend(h.Expect(1, "still dial", flags("doctor")...).Stdout)
	h.Run(flags("doctor")...)
}

func twoMembersAreKilled(h *rig.Rig) {
	p := filledPool(h, 3)
	kill(p, 2, 3)
	s := p.Await("both are needed", func(s rig.PoolStatus) bool { return len(s.Needed) == 2 })
	out := h.Expect(2, `holder +\S+ \(pid \d+\)`, "rmr-nbd", "status", "vol").Stdout
	if len(s.Reason) > 140 || strings.Count(s.Reason, "tcp://") > 2 {
		h.T.Fatalf("the reason is not one short line: %s", s.Reason)
	}
	for _, id := range []string{"2", "3"} {
		causes := regexp.MustCompile(`(?m)^ +member `+id+`[:,].*`).FindAllString(out, -1)
		if len(causes) != 1 || !strings.Contains(causes[0], "connection") {
			h.T.Fatalf("member %s has not one cause in\n%s", id, out)
		}
	}
}
