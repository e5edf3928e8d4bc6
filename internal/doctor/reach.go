package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// dialAll tries each path by itself, since one that works would hide the rest.
// It needs no pool.
func (p Pool) dialAll(ctx context.Context, endpoint *rtrs.Endpoint) []Finding {
	paths := slices.Concat(p.Members...)
	findings := make([]Finding, len(paths))
	var dialling sync.WaitGroup
	for i, path := range paths {
		dialling.Go(func() {
			subject := p.subject("this host to " + path.String())
			how, err := dial(ctx, endpoint, path, cmp.Or(p.Client.QueueDepth, 128))
			if err != nil {
				findings[i] = lack(true, subject, err.Error(), cure(err))
			} else {
				findings[i] = fine(subject, "reachable "+how)
			}
		})
	}
	dialling.Wait()
	return findings
}

// dial uses a gateway's queue depth, so that it meets the same memlock limits.
func dial(ctx context.Context, endpoint *rtrs.Endpoint, path rtrs.Addr, depth int) (how string, err error) {
	first := make(chan error, 1)
	session, err := endpoint.Dial(rtrs.SessionConfig{Paths: []rtrs.Addr{path}, QueueDepth: depth, OnChange: func(_ bool, cause error) {
		select {
		case first <- cause:
		default:
		}
	}})
	if err != nil {
		return "", err
	}
	defer session.Close()
	select {
	case err = <-first:
	case <-ctx.Done():
		err = ctx.Err()
	}
	stats := session.Stats()[0]
	how = "over " + strings.ToUpper(string(stats.Transport))
	if stats.Reason != "" {
		how += " (" + stats.Reason + ")"
	}
	return how, err
}

// askMembers checks the stores, and the ways between them.
func (p Pool) askMembers(ctx context.Context, client *gateway.Client, s rmr.Status) []Finding {
	if p.Name == "" {
		return []Finding{lack(false, "paths between members", "not checked without a pool", "run `rmr-nbd doctor POOL` once it is created")}
	}
	reaches, err := client.Reach(ctx, p.Name, p.Members)
	if err != nil {
		return []Finding{lack(true, p.subject("stores"), strings.TrimPrefix(err.Error(), p.subject("")),
			"check the pool's name, or make the pool with `rmr-nbd create`")}
	}
	var findings []Finding
	for _, r := range reaches {
		out := slices.ContainsFunc(reaches, func(o rmr.Reach) bool { return o.From == 0 && o.To == r.To && o.Err != nil })
		subject := p.subject(fmt.Sprintf("member %d to member %d (%s)", r.From, r.To, r.Address))
		moved := slices.ContainsFunc(s.Members, func(m rmr.MemberStatus) bool { return m.ID == r.To && m.ObsoleteAddress != "" })
		switch {
		case r.From != 0 && moved:
			// It has a finding already, with the exact cure.
		case r.From == 0 && out:
			findings = append(findings, lack(true, p.subject(fmt.Sprintf("member %d (%s)", r.To, r.Address)), r.Err.Error(),
				"run `rmr-stord status` on its host; if its store is gone for good, use `rmr-nbd member replace`, "+
					"or `rmr-nbd recover` if the pool cannot serve without it"))
		case r.From != 0 && r.Err == nil:
			findings = append(findings, fine(subject, "reachable"))
		case r.From != 0 && !out:
			// A member of release 1 puts the address before the cause.
			findings = append(findings, lack(true, subject, strings.TrimPrefix(r.Err.Error(), r.Address+": "),
				cure(r.Err)+"; or give the pool an address that members can reach, with `rmr-nbd path add`"))
		}
	}
	return findings
}

// cure goes by the text, which is all that arrives of a member's own errors.
func cure(err error) string {
	switch text := err.Error(); {
	case strings.Contains(text, "takes no read-only key"):
		return "upgrade rmr-stord there, or give the full key with --key-file"
	case strings.Contains(text, rtrs.ErrAuth.Error()):
		return "give both ends the same --key-file and the same --encrypt"
	case strings.Contains(text, "LimitMEMLOCK"):
		return "set LimitMEMLOCK=infinity in the systemd unit of the end that is named, or raise `ulimit -l`"
	case strings.Contains(text, "no such host"):
		return "correct the name, or make it known to DNS or /etc/hosts on every host"
	case strings.Contains(text, "connection refused"):
		return "start rmr-stord there; beyond loopback it listens only with --key-file or --insecure"
	}
	return "check that rmr-stord listens there, and then the route, the firewall and, for rdma://, both ends' devices"
}
