package main

import (
	"fmt"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/doctor"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func scrubCommand() *urfave.Command {
	return &urfave.Command{
		Name: "scrub", Usage: "check and compare the copies, and mend them on request", ArgsUsage: "POOL",
		Description: "Each member checks its data against its checksums, and hashes it. The command lists\n" +
			"the ranges that are bad or differ, and exits with status 1 unless all were repaired.",
		Flags: poolFlags(
			&urfave.BoolFlag{Name: "repair", Usage: "overwrite copies that fail their checksums, or differ from the majority", DisableDefaultText: true},
			&urfave.StringFlag{Name: "trust", Usage: "with --repair, copy from member `ID` where neither checksums nor a majority decide"},
			cli.JSONFlag(), cli.YesFlag(),
		),
		Action: poolAction(scrub),
	}
}

func scrub(c *urfave.Context, pool string) (err error) {
	request := gateway.ScrubRequest{Repair: c.Bool("repair")}
	step := func(r gateway.Remote) error { return runScrub(c, r, request) }
	if !c.IsSet("trust") {
		return withGateway(c, pool, step)
	}
	if !request.Repair {
		return cli.Usagef("--trust needs --repair")
	}
	request.Trust, err = memberID(c.String("trust"))
	if err != nil {
		return err
	}
	consequence := fmt.Sprintf("where pool %s has no majority, this overwrites the other copies with member %d's", pool, request.Trust)
	return withGateway(c, pool, confirmed(c, consequence, step))
}

func runScrub(c *urfave.Context, r gateway.Remote, request gateway.ScrubRequest) error {
	pool := r.Status.Pool
	progress := cli.NewProgress(c.App.ErrWriter, "scrub "+pool)
	result, err := gateway.Scrub.Call(c.Context, r.Socket, request, progress.Set)
	progress.Close()
	if err != nil {
		return err
	}
	status := latestStatus(c, r)
	if c.Bool("json") {
		if err := cli.PrintJSON(c, result); err != nil {
			return err
		}
	} else {
		printScrub(c, status, result)
	}
	if result.Unrepaired > 0 {
		return scrubVerdict(status, request, result)
	}
	return nil
}

func printDifferences(c *urfave.Context, r rmr.ScrubResult, poolSize int64, checksums bool) {
	for _, d := range r.Differences {
		var what string
		switch {
		case d.Unreadable:
			what = "no member has a good copy"
		case !d.Majority:
			what = "no majority among " + memberList(d.Members)
		case checksums:
			what = "bad on " + memberList(d.Members)
		default:
			what = "the majority differs from " + memberList(d.Members)
		}
		if d.Repaired {
			what += "; repaired"
		}
		say(c, "offset %s, length %d: %s", doctor.Offset(d.Offset, poolSize), d.Length, what)
	}
	if r.Omitted > 0 {
		say(c, "and %d more", r.Omitted)
	}
}

func printScrub(c *urfave.Context, s gateway.Status, r rmr.ScrubResult) {
	printDifferences(c, r, s.Size, s.Checksums)
	verdict := "no difference"
	switch n := int64(len(r.Differences)) + r.Omitted; {
	case len(r.Members) < 2 && n > 0:
		verdict = fmt.Sprintf("bad ranges: %d", n)
	case len(r.Members) < 2 && s.Checksums:
		verdict = "no bad block, and no other copy to compare with"
	case len(r.Members) < 2:
		verdict = "no other copy to compare with"
	case n > 0 && r.Unrepaired == 0:
		verdict = fmt.Sprintf("ranges that differed: %d, all repaired", n)
	case n > 0:
		verdict = fmt.Sprintf("ranges that differed: %d", n)
	}
	checked := size.Format(r.Checked)
	if s.SnapshotSpace > 0 {
		checked += ", with the snapshot space,"
	}
	say(c, "pool %s: checked %s on %s; %s", s.Pool, checked, memberList(r.Members), verdict)
}

func scrubVerdict(s gateway.Status, request gateway.ScrubRequest, r rmr.ScrubResult) error {
	pool := s.Pool
	var unreadable int64
	for _, d := range r.Differences {
		if d.Unreadable {
			unreadable += d.Length
		}
	}
	isLostLiveData := func(d rmr.Difference) bool { return d.Unreadable && d.Offset < s.Size }
	cure := "restore that data from a backup"
	if s.SnapshotSpace > 0 && !slices.ContainsFunc(r.Differences, isLostLiveData) {
		cure = doctor.SnapshotSpaceCure
	}
	if unreadable == r.Unrepaired {
		return fmt.Errorf("pool %s: no member has a good copy of %s; %s", pool, size.Format(unreadable), cure)
	}
	undecided := func(d rmr.Difference) bool { return !d.Majority && !d.Unreadable }
	next := "run it again with --repair"
	switch {
	case request.Trust != 0, request.Repair && r.Omitted == 0 && !slices.ContainsFunc(r.Differences, undecided):
		next = "the repair has failed there; see the members' logs"
	case request.Repair:
		next = "where there is no majority, choose a copy with --trust ID"
	}
	return fmt.Errorf("pool %s: the copies differ in %s; %s", pool, size.Format(r.Unrepaired), next)
}
