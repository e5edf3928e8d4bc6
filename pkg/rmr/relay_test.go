package rmr_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

type relayHandler = func([]byte) ([]byte, error)

func signedBy(name string) relayHandler {
	return func(command []byte) ([]byte, error) { return fmt.Appendf(nil, "%s %s", name, command), nil }
}

// hold makes a pool, and serves it with a handler for relayed commands.
func (c *cluster) hold(handler relayHandler) (gateway, *rmr.Pool) {
	c.create(0)
	g := c.gateway()
	p := c.open(g, rmr.PoolConfig{OnRelay: handler})
	c.await(p, rmr.Healthy)
	return g, p
}

// relay returns a relay on a host of its own.
func (c *cluster) relay(known ...*host) *rmr.Relay {
	r, err := c.gateway().Relay("vol", c.members(known...))
	c.must(err)
	c.cleanups = append([]func(){r.Close}, c.cleanups...)
	return r
}

func (c *cluster) expectAnswer(r *rmr.Relay, command, want string) {
	c.Helper()
	answer, err := r.Send(ctx, []byte(command))
	if err != nil || string(answer) != want {
		c.Fatalf("the answer is %.80q, %v; want %.80q", answer, err, want)
	}
}

func (c *cluster) expectSendError(r *rmr.Relay, want error) {
	c.Helper()
	if answer, err := r.Send(ctx, []byte("x")); !errors.Is(err, want) {
		c.Fatalf("the answer is %q, %v; want the error %q", answer, err, want)
	}
}

// expectDeclined wants an error that is sure of the outcome.
func (c *cluster) expectDeclined(r *rmr.Relay, command []byte, words string) {
	c.Helper()
	_, err := r.Send(ctx, command)
	c.refused(err, words)
	if errors.Is(err, rmr.ErrOutcomeUnknown) {
		c.Fatalf("the outcome should be known: %v", err)
	}
}

func TestRelayTakesFourRoundTrips(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.hold(signedBy("holder"))
		r := c.relay(c.hosts[2])
		c.expectAnswer(r, "first", "holder first")

		const roundTrip = 200 * time.Microsecond // on the fake clock
		start := time.Now()
		c.expectAnswer(r, "second", "holder second")
		if took := time.Since(start); took > 4*roundTrip {
			t.Errorf("a command took %v", took)
		}

		c.hosts[0].mem.Kill(true)
		start = time.Now()
		c.expectAnswer(r, "third", "holder third")
		if took := time.Since(start); took > 25*time.Millisecond+4*roundTrip {
			t.Errorf("with a silent member a command took %v", took)
		}
	})
}

func TestRelayLimitsAndErrors(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		g, p := c.hold(func(command []byte) ([]byte, error) {
			switch string(command) {
			case "fail":
				return nil, errors.New("no\x1b[2J")
			case "panic":
				panic("planted")
			case "long":
				return make([]byte, wire.MaxRelay+1), nil
			}
			return command, nil
		})
		r := c.relay()
		c.expectDeclined(r, []byte("fail"), "pool vol: no?[2J")
		c.expectDeclined(r, make([]byte, wire.MaxRelay+1), "the limit is 65536")
		for command, words := range map[string]string{"panic": "planted", "long": "the limit is 65536"} {
			_, err := r.Send(ctx, []byte(command))
			c.refused(err, words+"; ")
			c.refused(err, rmr.ErrOutcomeUnknown.Error())
		}
		largest := string(pattern(1, wire.MaxRelay))
		c.expectAnswer(r, largest, largest)

		c.must(p.Close())
		c.expectSendError(r, rmr.ErrNoHolder)
		c.await(c.open(g, rmr.PoolConfig{}), rmr.Healthy)
		c.expectDeclined(r, nil, "takes no commands from other hosts")
	})
}

func TestRelayedAnswerOutlivesThePool(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		var g gateway
		var p *rmr.Pool
		g, p = c.hold(func([]byte) ([]byte, error) {
			err := p.Close()
			go g.Close()
			time.Sleep(100 * time.Millisecond)
			return []byte("yours"), err
		})
		r := c.relay()
		c.expectAnswer(r, "let go", "yours")
		c.expectSendError(r, rmr.ErrNoHolder)
	})
}

func TestRelayedCommandIsNotRepeated(t *testing.T) {
	for _, victim := range []string{"member", "holder", "caller's patience"} {
		t.Run(victim, func(t *testing.T) {
			withCluster(t, 3, func(c *cluster) {
				var calls atomic.Int32
				var g gateway
				patience, giveUp := context.WithCancel(ctx)
				defer giveUp()
				g, _ = c.hold(func([]byte) ([]byte, error) {
					calls.Add(1)
					switch victim {
					case "member":
						c.hosts[0].mem.Kill(false)
					case "holder":
						g.mem.Kill(true)
					default:
						giveUp()
					}
					return nil, nil
				})
				_, err := c.relay().Send(patience, nil)
				time.Sleep(2 * time.Minute)
				if !errors.Is(err, rmr.ErrOutcomeUnknown) || calls.Load() != 1 {
					t.Fatalf("%d calls, and the error %v", calls.Load(), err)
				}
			})
		})
	}
}

func TestRelayToASilentHolderHasAKnownOutcome(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		g, _ := c.hold(signedBy("holder"))
		g.mem.Kill(true)
		c.expectDeclined(c.relay(), nil, "its gateway, g2, does not answer")
	})
}

// The old gateway and member 1 hear nothing of the takeover, and the sender knows only that member.
func TestRelayAvoidsAFencedGateway(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.hold(signedBy("old"))
		c.cut.Store(&map[[2]string]bool{{"g2", "n2"}: true, {"g2", "n3"}: true, {"g3", "n1"}: true})
		p := c.open(c.gateway(), rmr.PoolConfig{Takeover: true, OnRelay: signedBy("new")})
		c.await(p, rmr.Degraded)
		alone, err := c.gateway().Survey(ctx, "vol", c.members(c.hosts[0]))
		if err != nil || alone.Holder != "g2" {
			t.Fatalf("member 1 should still be held by the old gateway: %q, %v", alone.Holder, err)
		}
		r := c.relay(c.hosts[0])
		c.expectAnswer(r, "x", "new x")
		c.must(p.Close())
		c.expectSendError(r, rmr.ErrNoHolder)
	})
}

func TestStuckCommandsAreBoundedAndLeaveThePoolAlone(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		var stuck, busy atomic.Int32
		release := make(chan struct{})
		_, p := c.hold(func([]byte) ([]byte, error) {
			stuck.Add(1)
			<-release
			return nil, nil
		})
		var senders sync.WaitGroup
		for range 40 {
			r := c.relay()
			senders.Go(func() {
				_, err := r.Send(ctx, nil)
				if err != nil && strings.Contains(err.Error(), "too many commands") {
					busy.Add(1)
				}
			})
		}
		time.Sleep(30 * time.Second) // many polls, each of which needs a permit
		c.write(p, pattern(1, chunk), 0)
		state := p.Status().State
		close(release)
		senders.Wait()
		if stuck.Load() != 16 || busy.Load() != 24 || state != rmr.Healthy {
			t.Fatalf("%d commands were taken and %d refused, and the pool is %s", stuck.Load(), busy.Load(), state)
		}
	})
}

func TestSendersLeaveTheirClientsPermitsFree(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		release := make(chan struct{})
		defer close(release)
		c.hold(func([]byte) ([]byte, error) {
			<-release
			return nil, nil
		})
		g := c.gateway()
		r, err := g.Relay("vol", c.members())
		c.must(err)
		defer r.Close()
		for range 12 {
			impatient, cancel := context.WithTimeout(ctx, time.Second)
			_, err := r.Send(impatient, nil)
			cancel()
			c.refused(err, "deadline")
		}
		_, err = g.Survey(ctx, "vol", c.members())
		c.must(err)
	})
}

func TestEachOfManyPoolsTakesAStuckCommand(t *testing.T) {
	withCluster(t, 0, func(c *cluster) {
		h := c.addHost(simdisk.Options{})
		h.endpoint = rtrs.NewEndpoint(rtrs.Config{Mem: c.net.Host(h.name)})
		var err error
		h.node, err = node.New(node.Config{Endpoint: h.endpoint, Listen: h.paths(), Storage: &hangingDisks{host: h}, NoChecksums: true})
		c.must(err)
		c.must(h.node.Listen())
		newClient := func(host string) *rmr.Client {
			endpoint := rtrs.NewEndpoint(rtrs.Config{Mem: c.net.Host(host)})
			client, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint, Pools: rmr.MaxPools, QueueDepth: 1})
			c.must(err)
			c.cleanups = append(c.cleanups, client.Close, endpoint.Close)
			return client
		}
		send := func(sender *rmr.Client, pool string) (string, error) {
			r, err := sender.Relay(pool, c.members())
			if err != nil {
				return "", err
			}
			defer r.Close()
			answer, err := r.Send(ctx, nil)
			return string(answer), err
		}

		holder := newClient("holder")
		release := make(chan struct{})
		var stuck atomic.Int32
		views := map[*rmr.Pool]string{}
		for i := range rmr.MaxPools {
			name := fmt.Sprint("p", i)
			c.must(holder.Create(ctx, rmr.CreateConfig{Name: name, Size: chunk, Members: c.members()}))
			p, err := holder.Open(rmr.PoolConfig{Name: name, Members: c.members(), OnRelay: func([]byte) ([]byte, error) {
				stuck.Add(1)
				<-release
				return []byte(name), nil
			}})
			c.must(err)
			c.cleanups = append([]func(){func() { _ = p.Close() }}, c.cleanups...)
			c.must(p.Wait(ctx))
			views[p] = p.Status().View
		}

		var senders sync.WaitGroup
		defer senders.Wait()
		defer close(release)
		const each = 32
		for first := 0; first < rmr.MaxPools; first += each {
			sender := newClient(fmt.Sprint("sender", first))
			for i := first; i < first+each; i++ {
				name := fmt.Sprint("p", i)
				senders.Go(func() {
					if answer, err := send(sender, name); answer != name {
						c.Errorf("pool %s has answered %q, %v", name, answer, err)
					}
				})
			}
		}
		time.Sleep(6 * time.Second) // longer than a poll may take
		_, err = send(newClient("late"), "p0")
		c.refused(err, "relaying too many commands")
		for p, view := range views {
			if s := p.Status(); s.State != rmr.Healthy || s.View != view {
				c.Fatalf("the commands have disturbed a pool: %+v", s)
			}
		}
		if stuck.Load() != rmr.MaxPools {
			c.Fatalf("%d commands have arrived", stuck.Load())
		}
	})
}

// BenchmarkRelay sends commands over loopback TCP, with sender, holder and three members in one process.
func BenchmarkRelay(b *testing.B) {
	endpoint, members := startThreeNodes(b)
	holder, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint})
	check(err)
	defer holder.Close()
	check(holder.Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, Members: members}))
	pool, err := holder.Open(rmr.PoolConfig{Name: "vol", Members: members, OnRelay: signedBy("holder")})
	check(err)
	defer pool.Close()
	check(pool.Wait(ctx))

	sender, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint})
	check(err)
	defer sender.Close()
	r, err := sender.Relay("vol", members)
	check(err)
	defer r.Close()
	for b.Loop() {
		_, err := r.Send(ctx, nil)
		check(err)
	}
}
