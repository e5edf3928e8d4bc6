package doctor

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const reachTimeout = 30 * time.Second

func (p Pool) subject(s string) string {
	if p.Name == "" {
		return s
	}
	return "pool " + p.Name + ": " + s
}

func (p Pool) examine(ctx context.Context) []Finding {
	key := p.loadKeys()
	findings := []Finding{key}
	switch {
	case len(p.Members) == 0:
		return append(findings, lack(false, p.subject("members"), "none is known, so none was checked", "give --member, or list them in the config file"))
	case key.Level == Problem:
		return findings
	}
	client, err := gateway.NewClient(p.Client, 1)
	if err != nil {
		return append(findings, lack(true, p.subject("members"), err.Error(), "correct that setting"))
	}
	defer client.Close()
	status, addresses := p.examineAddresses(ctx, client)
	findings = append(findings, addresses...)
	findings = append(findings, p.judgeWitness(status)...)
	findings = append(findings, p.judgeChecksums(status)...)
	findings = append(findings, p.judgeSnapshots(status, time.Now())...)

	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	fromHere := p.dialAll(ctx, client.Endpoint)
	findings = append(findings, fromHere...)
	if slices.ContainsFunc(fromHere, func(f Finding) bool { return f.Level == OK }) {
		findings = append(findings, p.askMembers(ctx, client, status)...)
		findings = append(findings, p.examineSpace(ctx, client, status)...)
	}
	return findings
}

func (p *Pool) loadKeys() Finding {
	subject := p.subject("key")
	if len(p.KeyFiles) == 0 {
		return lack(false, subject, "none, so only members on loopback or with --insecure will answer",
			"make one with `rmr-nbd keygen FILE`, copy it to every host, and give it with --key-file")
	}
	keys, err := rtrs.LoadKeyring(p.KeyFiles...)
	if err != nil {
		return lack(true, subject, err.Error(), "copy the file that `rmr-nbd keygen` wrote to this host, and keep others out with `chmod 600`, or 640 for its group")
	}
	p.Client.Keys = keys
	if keys.ReadOnly() {
		return fine(subject, strings.Join(p.KeyFiles, ", ")+": valid and private; it is read-only, and so cannot serve or change a pool")
	}
	return fine(subject, strings.Join(p.KeyFiles, ", ")+": valid and private")
}
