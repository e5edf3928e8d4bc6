//go:build integration

package e2e

import (
	"regexp"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

type limitsStatus struct {
	IOPS      int64 `json:"max_iops"`
	Bandwidth int64 `json:"max_bandwidth"`
	Delayed   int64 `json:"delayed_requests"`
}

func limitsOf(p *rig.Pool) limitsStatus {
	return rig.JSON[limitsStatus](p.Host, "rmr-nbd", "status", p.Name, "--json")
}

func TestLimits(t *testing.T) {
	h := parallel(t)
	p := h.Create("vol", 4*mib, h.Stords(2))
	h.Run("rmr-nbd", "set", "vol", "--max-iops", "500", "--member", p.Members[0].Addr())
	p.Serve()
	h.Expect(2, "use 64K to 1T", "rmr-nbd", "set", "vol", "--max-bandwidth", "100")
	h.Expect(2, "whole number", "rmr-nbd", "set", "vol", "--max-iops", "-1")
	h.Run("rmr-nbd", "set", "vol", "--max-bandwidth", "64K")
	h.Expect(0, `limits +500 IOPS, 64 KiB/s`, "rmr-nbd", "status", "vol")

	// This write would wait for a minute, but a flush passes it and a stop does not wait for it.
	data := random(4 * mib)
	writer := p.Connect()
	written := later(func() error { return writer.Write(data, 0) })
	h.Eventually("the write waits", func() bool { return limitsOf(p).Delayed == 1 })
	h.Must(p.Connect().Flush())
	if len(written) > 0 {
		t.Fatal("the write has not waited")
	}
	p.Gateway.Stop()
	h.Must(<-written)

	p.Serve()
	h.Run("rmr-nbd", "set", "vol", "--max-bandwidth", "0")
	if got := limitsOf(p); got != (limitsStatus{IOPS: 500}) {
		t.Errorf("after a restart and a change: %+v", got)
	}
	h.Must(difference("the pool", readAll(p), data))
}

func TestLimitsAndRelease1(t *testing.T) {
	old, today := releases(t)
	h := parallel(t)
	member := h.With(old).NewStord().Start()
	p := h.With(old).Create("vol", mib, []*rig.Stord{member}).Serve()
	limit := []string{"rmr-nbd", "set", "vol", "--max-iops", "100"}
	h.Expect(1, `its gateway \(pid \d+\) is too old for limits`, limit...)
	p.Gateway.Stop()
	current := p.From(h).Serve()
	h.Expect(1, regexp.QuoteMeta(member.Addr())+".*rmr-stord is too old for limits", limit...)

	restartMember := func(bin string) {
		member.Stop()
		member.Host = h.With(bin)
		member.Start()
	}
	restartMember(today)
	h.Run(limit...)
	current.Gateway.Stop()
	p.Launch().Gateway.Await("protocol version")
	p.Gateway.Kill()

	// Without limits, the way back is open again.
	h.Run("rmr-nbd", "set", "vol", "--max-iops", "0", "--member", member.Addr())
	restartMember(old)
	p.Serve()
}
