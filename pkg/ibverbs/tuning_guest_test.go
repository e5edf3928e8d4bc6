//go:build guest

package ibverbs_test

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
)

func TestGuestFailedBindTurnsWindowsOff(t *testing.T) {
	var group ibverbs.Group
	mem, source := page(t), page(t)
	first, _ := pair(t, &group)
	if !first.HasWindow() {
		t.Fatal("Soft-RoCE has windows, but none is used")
	}
	t.Cleanup(first.SpoilWindow())
	_, _, err := first.Expose(mem)
	if err == nil {
		err = do(first, ibverbs.Work{Op: ibverbs.OpSend})
	}
	if !errors.Is(err, ibverbs.ErrWindow) {
		t.Fatalf("after the bind: %v", err)
	}
	t.Log(err)

	second, peer := pair(t, &group)
	if second.HasWindow() {
		t.Error("the next connection has a window again")
	}
	transfer(t, peer, second, source)

	// Without a window, only a domain of its own keeps other peers out.
	third, _ := pair(t, &group)
	_, stranger := pair(t, &group)
	_, remote, err := third.Expose(mem)
	check(err)
	part := ibverbs.Buffer{Mem: source, Key: must(stranger.Register(source))}
	wantText(t, do(stranger, ibverbs.Work{Op: ibverbs.OpWrite, To: remote, Parts: [2]ibverbs.Buffer{part}}), "remote access")
}

func TestGuestQueuesTakeEveryVector(t *testing.T) {
	first, _ := pair(t, nil)
	vector, vectors := first.Vector()
	if vectors < 2 {
		t.Fatalf("the device has %d completion vectors; give the guest two CPUs", vectors)
	}
	used := map[int]bool{vector: true}
	for range vectors - 1 {
		c, _ := pair(t, nil)
		vector, _ = c.Vector()
		used[vector] = true
	}
	if len(used) != vectors {
		t.Errorf("%d connections use the vectors %v", vectors, used)
	}
}

// end is the settings of one end of a connection.
type end struct {
	tos     uint8
	relaxed bool
}

func (e end) open(t *testing.T, c *ibverbs.Conn) *ibverbs.Conn {
	t.Cleanup(func() { check(c.Close()) })
	check(c.Open(ibverbs.Options{Sends: 4, Receives: 4, RelaxedOrdering: e.relaxed}))
	check(c.Receive(make([]ibverbs.Receive, 4)))
	return c
}

// pairWith connects two ends, and has each write a page to the other.
func pairWith(t *testing.T, dialling, listening end) (client, server *ibverbs.Conn) {
	source := page(t)
	l := must(ibverbs.Config{TOS: listening.tos}.Listen(netip.AddrPortFrom(serverIP, 0)))
	defer l.Close()
	addr := netip.AddrPortFrom(serverIP, uint16(l.Port()))
	client = dialling.open(t, must(ibverbs.Config{TOS: dialling.tos}.Resolve(t.Context(), clientIP, addr)))
	connected := make(chan error)
	go func() { connected <- client.Connect(t.Context()) }()
	server = listening.open(t, must(l.Next()))
	check(server.Accept())
	check(<-connected)
	transfer(t, client, server, source)
	transfer(t, server, client, source)
	return client, server
}

func TestGuestRelaxedOrderingNeedsBothEnds(t *testing.T) {
	for _, c := range [][2]bool{{true, true}, {true, false}, {false, true}} {
		client, server := pairWith(t, end{relaxed: c[0]}, end{relaxed: c[1]})
		got := [2]bool{client.Info().RelaxedOrdering, server.Info().RelaxedOrdering}
		if both := c[0] && c[1]; got != [2]bool{both, both} {
			t.Errorf("asked for by %v, it is on at %v", c, got)
		}
	}
}

func TestGuestPacketsCarryTheTOS(t *testing.T) {
	t.Cleanup(func() { run(t, "fabric heal 0") })
	for _, c := range []struct{ client, server, fromClient, fromServer uint8 }{
		{client: 106, fromClient: 106, fromServer: 106},
		{server: 106, fromServer: 106},
		{client: 104, server: 162, fromClient: 104, fromServer: 162},
	} {
		t.Run(fmt.Sprint(c.client, " to ", c.server), func(t *testing.T) {
			// Of the packets with a page of data, count those with the right byte, and those without.
			add := "nft flush chain inet fabric path0;"
			for sender, tos := range map[netip.Addr]uint8{clientIP: c.fromClient, serverIP: c.fromServer} {
				for _, op := range []string{"==", "!="} {
					add += fmt.Sprintf(" add rule inet fabric path0 ip saddr %s udp dport 4791 meta length gt 4096 @nh,8,8 %s %d counter;", sender, op, tos)
				}
			}
			run(t, add)
			pairWith(t, end{tos: c.client}, end{tos: c.server})
			rules := run(t, "nft list chain inet fabric path0")
			var seen []bool
			for _, counter := range regexp.MustCompile(`packets \d+`).FindAllString(rules, -1) {
				seen = append(seen, counter != "packets 0")
			}
			if !slices.Equal(seen, []bool{true, false, true, false}) {
				t.Error(rules)
			}
		})
	}
}
