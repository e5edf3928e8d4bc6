package doctor

// Checks that the addresses which this host is given, and those which the pool
// has recorded, lead to today's members.

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// examineAddresses also mends p.Members for the checks that follow, which would
// otherwise advise starting a daemon at an obsolete address.
func (p *Pool) examineAddresses(ctx context.Context, client *gateway.Client) (rmr.Status, []Finding) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	status := p.status(ctx, client)
	var findings []Finding
	var members [][]rtrs.Addr
	for _, paths := range p.Members {
		if p.isStranger(ctx, client, status, paths) {
			findings = append(findings, p.judgeStranger(paths, status))
		} else {
			members = append(members, paths)
		}
	}
	for _, m := range status.Members {
		if m.ObsoleteAddress == "" {
			continue
		}
		commands := MoveCommands(p.Name, m, p.Flags)
		findings = append(findings, lack(true, p.subject(fmt.Sprintf("member %d", m.ID)), Moved(m), "run `"+strings.Join(commands, "` and `")+"`"))
		isGiven := slices.ContainsFunc(members, func(paths []rtrs.Addr) bool { return isAt(m, paths) })
		if paths, err := rtrs.ParsePaths(m.Address); err == nil && !isGiven {
			members = append(members, paths)
		}
	}
	p.Members = members
	return status, findings
}

// Moved describes a member that has an obsolete address.
func Moved(m rmr.MemberStatus) string {
	return fmt.Sprintf("it is at %s, but its peers still dial %s, and so cannot resync from it", m.Address, m.ObsoleteAddress)
}

// MoveCommands returns the commands that record a member's new address in the
// pool. Each ends with flags.
func MoveCommands(pool string, m rmr.MemberStatus, flags string) []string {
	command := func(verb, address string) string {
		return fmt.Sprintf("rmr-nbd path %s %s %d %s%s", verb, pool, m.ID, cli.ShellQuote(address), flags)
	}
	return []string{command("add", m.Address), command("remove", m.ObsoleteAddress)}
}

// status says who the members are, or has none if nobody could tell. It prefers
// this host's gateway, which may know an address that the config file lacks.
func (p Pool) status(ctx context.Context, client *gateway.Client) rmr.Status {
	if p.Name == "" {
		return rmr.Status{}
	}
	surveyed, err := client.Survey(ctx, p.Name, p.Members)
	if err != nil && p.File != "" {
		return p.Served // Every address in the file may be obsolete.
	}
	if err == nil && surveyed.ID == p.Served.ID {
		return p.Served
	}
	return surveyed
}

// isStranger reports whether an address is known to lead to no member.
func (p Pool) isStranger(ctx context.Context, client *gateway.Client, s rmr.Status, paths []rtrs.Addr) bool {
	if len(s.Members) == 0 || hasMemberAt(s, paths) {
		return false
	}
	// A status has one address for each member, and a node can have several.
	alone, err := client.Survey(ctx, p.Name, [][]rtrs.Addr{paths})
	return err != nil || !hasStoreAt(alone, paths, s)
}

func hasMemberAt(s rmr.Status, paths []rtrs.Addr) bool {
	return slices.ContainsFunc(s.Members, func(m rmr.MemberStatus) bool { return isAt(m, paths) })
}

// hasStoreAt reports whether a survey has found one of the current members at paths.
func hasStoreAt(survey rmr.Status, paths []rtrs.Addr, current rmr.Status) bool {
	for _, found := range survey.Members {
		if isAt(found, paths) {
			return slices.ContainsFunc(current.Members, func(m rmr.MemberStatus) bool { return m.Store == found.Store })
		}
	}
	return false
}

func isAt(m rmr.MemberStatus, paths []rtrs.Addr) bool {
	own, _ := rtrs.ParsePaths(m.Address)
	for _, a := range own {
		if slices.ContainsFunc(paths, func(b rtrs.Addr) bool { return a.Host == b.Host && a.Port == b.Port }) {
			return true
		}
	}
	return false
}

func (p Pool) judgeStranger(paths []rtrs.Addr, s rmr.Status) Finding {
	var flags, quoted []string
	for _, m := range s.Members {
		flags = append(flags, "--member "+m.Address)
		quoted = append(quoted, strconv.Quote(m.Address))
	}
	subject := rtrs.FormatPaths(paths)
	cure := "give " + strings.Join(flags, " ")
	if p.File != "" {
		subject += " in " + p.File
		cure = fmt.Sprintf("under %s in that file, write member = [%s]", config.Table("pool", p.Name), strings.Join(quoted, ", "))
	}
	for _, m := range s.Members {
		if m.State == rmr.MemberReconnecting {
			cure += fmt.Sprintf("; but if member %d has moved there, start it and run `rmr-nbd path add %s %[1]d %[3]s`", m.ID, p.Name, rtrs.FormatPaths(paths))
		}
	}
	return lack(true, p.subject(subject), "it is no member's address", cure)
}
