package rig

import (
	"encoding/json"
	"slices"
	"strconv"
)

// Pool is a pool as one compute host sees it.
type Pool struct {
	Host    *Rig
	Name    string
	Members []*Stord // those that the gateway is told of
	Gateway *Process // the latest
}

// Create makes a pool, and does not serve it.
func (r *Rig) Create(name string, size int64, members []*Stord, flags ...string) *Pool {
	r.T.Helper()
	r.Run(slices.Concat([]string{"rmr-nbd", "create", name, "--size", strconv.FormatInt(size, 10)}, MemberFlags(members...), flags)...)
	return &Pool{Host: r, Name: name, Members: slices.Clone(members)}
}

// From returns the same pool as another host sees it.
func (p *Pool) From(host *Rig) *Pool {
	return &Pool{Host: host, Name: p.Name, Members: slices.Clone(p.Members)}
}

// Launch starts a gateway, and waits for nothing. Further pools may be among the arguments.
func (p *Pool) Launch(args ...string) *Pool {
	p.Host.T.Helper()
	p.Gateway = p.Host.Start(slices.Concat([]string{"rmr-nbd", "serve", p.Name}, MemberFlags(p.Members...), args)...)
	return p
}

// Serve starts a gateway, and waits until the pool is healthy.
func (p *Pool) Serve(args ...string) *Pool {
	p.Host.T.Helper()
	p.Launch(args...).AwaitState("healthy")
	return p
}

// Socket is the gateway's default NBD socket.
func (p *Pool) Socket() string { return p.Host.Path(p.Name + ".sock") }

// URI names the export to NBD tools.
func (p *Pool) URI() string { return "nbd+unix:///" + p.Name + "?socket=" + p.Socket() }

// Status asks the gateway, which must run.
func (p *Pool) Status() PoolStatus {
	p.Host.T.Helper()
	return JSON[PoolStatus](p.Host, "rmr-nbd", "status", p.Name, "--json")
}

// Await waits for a status that ok accepts, and returns it.
func (p *Pool) Await(what string, ok func(PoolStatus) bool) (s PoolStatus) {
	p.Host.T.Helper()
	var last Result
	accepted := false
	poll(statusPause, func() bool {
		last, s = p.Host.Try("rmr-nbd", "status", p.Name, "--json"), PoolStatus{}
		accepted = json.Unmarshal([]byte(last.Stdout), &s) == nil && ok(s)
		return accepted || p.Gateway != nil && !p.Gateway.Running()
	})
	if !accepted {
		p.Host.T.Fatalf("pool %s: gave up waiting until %s:\n%s%s", p.Name, what, p.Host.Try("rmr-nbd", "status", p.Name).Stdout, last.Stderr)
	}
	return s
}

// AwaitState waits for a state of the pool.
func (p *Pool) AwaitState(state string) PoolStatus {
	p.Host.T.Helper()
	return p.Await("it is "+state, func(s PoolStatus) bool { return s.State == state })
}

// AwaitMember waits until a member is in one of the states.
func (p *Pool) AwaitMember(id int, states ...string) Member {
	p.Host.T.Helper()
	what := "member " + strconv.Itoa(id) + " is " + states[0]
	return p.Await(what, func(s PoolStatus) bool { return slices.Contains(states, s.Member(id).State) }).Member(id)
}

// StandBy starts a standby, and waits until it has found the holder.
func (p *Pool) StandBy(args ...string) *Pool {
	p.Host.T.Helper()
	p.Launch(append(args, "--standby")...).Await("it stands by", func(s PoolStatus) bool { return s.Standby && s.Holder != "" })
	return p
}
