//go:build integration

package e2e

import (
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// linkDelay is far more than a busy machine adds to the other members' answers.
const linkDelay = 60 * time.Millisecond

// serveBehindRelay is serveThree with a relay before member 3.
func serveBehindRelay(h *rig.Rig, flags ...string) (*rig.Pool, *image, *rig.Relay) {
	members := h.Stords(3)
	relay := rig.NewRelay(members[2])
	p := h.Create("vol", 8*mib, []*rig.Stord{members[0], members[1], relay.Front}).Serve(flags...)
	p.Members = members
	return p, newImage(p, 8*mib), relay
}

// repeat makes a request over and over, until stop is called.
func repeat(p *rig.Pool, request func(*rig.Client) error) (stop func()) {
	c := p.Connect()
	var stopped atomic.Bool
	result := later(func() error {
		for !stopped.Load() {
			if err := request(c); err != nil {
				return err
			}
			time.Sleep(5 * time.Millisecond)
		}
		return nil
	})
	return func() {
		stopped.Store(true)
		p.Host.Must(<-result)
	}
}

// keepWriting gives the image's first block new data each time.
func (im *image) keepWriting() (stop func()) {
	return repeat(im.pool, func(c *rig.Client) error {
		copy(im.data, random(4*kib))
		return c.Write(im.data[:4*kib], 0)
	})
}

func awaitSlow(p *rig.Pool, state string) rig.PoolStatus {
	p.Host.T.Helper()
	return p.Await("member 3 is slow and "+state, func(s rig.PoolStatus) bool { return s.Member(3).Slow && s.Member(3).State == state })
}

func TestAMemberThatReadsSlowlyIsNamed(t *testing.T) {
	p, _, relay := serveBehindRelay(parallel(t))
	relay.SetDelay(linkDelay)
	stop := repeat(p, func(c *rig.Client) error { return c.Read(make([]byte, 64*kib), 0) })
	if s := awaitSlow(p, "normal"); s.Member(1).Slow || s.Member(2).Slow {
		t.Errorf("%+v", s)
	}
	p.Host.Expect(0, "member 3: it is slow: it takes .* to read", "rmr-nbd", "status", "vol")
	p.Gateway.Await(`"member":3.*"member is slow"`)
	relay.SetDelay(0)
	p.Await("member 3 is no longer slow", func(s rig.PoolStatus) bool { return !s.Member(3).Slow })
	stop()
}

func TestAMemberThatStopsAndGoesIsSetAsideAndReturns(t *testing.T) {
	p, im := serveThree(parallel(t), 8*mib)
	stop := im.keepWriting()
	end := p.Members[2].Stutter(1500*time.Millisecond, 1800*time.Millisecond)
	if s := awaitSlow(p, "failed"); s.State != "degraded" || !strings.Contains(s.Member(3).Reason, "set aside until it keeps up: writes waited for it") {
		t.Errorf("%+v", s)
	}
	stop()
	im.write(mib, mib)
	end()
	im.checkCopies()
	if m := p.Status().Member(3); m.Slow {
		t.Errorf("%+v", m)
	}
}

func TestAMemberReturnsFromAsideWhenAnotherDies(t *testing.T) {
	p, im, relay := serveBehindRelay(parallel(t))
	p.Host.Run("rmr-nbd", "set", "vol", "--min-copies", "1")
	relay.SetDelay(linkDelay)
	stop := im.keepWriting()
	awaitSlow(p, "failed")
	p.Members[0].Kill()
	p.AwaitMember(3, "normal")
	stop()
	p.Members[1].Kill()
	im.check()
}

func TestSlowMembersCanBeKept(t *testing.T) {
	p, im, relay := serveBehindRelay(parallel(t), "--keep-slow-members")
	view := p.Status().View
	relay.SetDelay(linkDelay)
	stop := im.keepWriting()
	awaitSlow(p, "normal")
	p.Await("writes have waited for member 3 for most of the time", func(s rig.PoolStatus) bool {
		return s.View != view || mostOfTheTime.MatchString(s.Member(3).Reason)
	})
	time.Sleep(1500 * time.Millisecond) // for the gateway to do the wrong thing
	stop()
	if s := p.Status(); s.View != view {
		t.Errorf("%+v", s)
	}
}

var mostOfTheTime = regexp.MustCompile(`waited for it for ([6-9]\d|100)%`)
