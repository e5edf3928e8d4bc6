package main

import (
	"fmt"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func recoverCommand() *urfave.Command {
	return &urfave.Command{
		Name: "recover", Usage: "go on without a needed member that is gone for good", ArgsUsage: "POOL",
		Description: "It shows what may be lost, and asks. Bringing the member back loses nothing, so try that first.\n" +
			"Afterwards, wipe the stores of the lost members before their daemons start again.",
		Flags:  poolFlags(&urfave.StringFlag{Name: "from", Usage: "take the data of member `ID` as the newest (required)"}, cli.YesFlag()),
		Action: poolAction(recoverPool),
	}
}

// recovery is one run of the command, which may use several gateways in turn.
type recovery struct {
	c      *urfave.Context
	pool   string
	from   int
	agreed string // the plan that the user has agreed to
}

func recoverPool(c *urfave.Context, pool string) error {
	if !c.IsSet("from") {
		return cli.Usagef("say whose data to go on with, as in --from 1; `rmr-nbd status %s` lists the members", pool)
	}
	from, err := memberID(c.String("from"))
	if err != nil {
		return err
	}
	rec := &recovery{c: c, pool: pool, from: from}
	err = withGateway(c, pool, rec.run)
	if rec.agreed != "" && control.Is(err, rmr.ErrRecoveryNeedless) {
		say(c, "pool %s: recovery is no longer needed: a member has returned, or another command has recovered the pool; see `rmr-nbd status %[1]s`", pool)
		return nil
	}
	return err
}

func (rec *recovery) run(r gateway.Remote) error {
	if err := rec.agree(r); err != nil {
		return err
	}
	// Asked now, since the gateway exits afterwards if a client of it has lost writes.
	before, err := fetchStatus(rec.c, r)
	if err != nil {
		return err
	}
	say(rec.c, "pool %s: recovering", rec.pool)
	if _, err := gateway.Recover.Call(rec.c.Context, r.Socket, rec.from, nil); err != nil {
		return err
	}
	say(rec.c, "pool %s: recovered from member %d; check the file system on it before use", rec.pool, rec.from)
	if !r.Status.Gateway.Command {
		rec.adviseRestart(r)
	}
	rec.adviseWiping(before.Members)
	return nil
}

// agree returns once the user has agreed to the current plan. The question may
// stand for long, and a member that comes or goes meanwhile changes what is lost.
func (rec *recovery) agree(r gateway.Remote) error {
	for {
		plan, err := gateway.PlanRecovery.Call(rec.c.Context, r.Socket, rec.from, nil)
		if err != nil {
			return err
		}
		if plan == rec.agreed {
			return nil
		}
		if rec.agreed != "" {
			say(rec.c, "The members have changed meanwhile, and so has the plan:")
		}
		for line := range strings.Lines(plan) {
			say(rec.c, "%s", strings.TrimSuffix(line, "\n"))
		}
		consequence := fmt.Sprintf("this gives up every write to pool %s that member %d does not have", rec.pool, rec.from)
		if err := cli.Confirm(rec.c, consequence); err != nil {
			return err
		}
		rec.agreed = plan
		if rec.c.Bool("yes") {
			return nil
		}
	}
}

// adviseRestart says so if the recovery has ended the gateway's service.
func (rec *recovery) adviseRestart(r gateway.Remote) {
	after, err := fetchStatus(rec.c, r)
	if err != nil || after.Ended() || after.Reason == gateway.ErrStopping.Error() {
		say(rec.c, "Its gateway no longer serves it, since a client may have lost writes. Unmount it, and start the gateway again.")
	}
}

// adviseWiping is for the members that cannot be told of the recovery. Together
// they could serve their old data to a gateway that does not reach the survivor.
func (rec *recovery) adviseWiping(members []rmr.MemberStatus) {
	var lost []int
	for _, m := range members {
		if m.ID != rec.from && !isWithinReach(m) {
			lost = append(lost, m.ID)
		}
	}
	if len(lost) == 0 {
		return
	}
	if len(lost) == 1 {
		say(rec.c, "Now wipe the store of %s before its daemon starts again. If you want its data, copy it first. On its host, run:", memberList(lost))
	} else {
		say(rec.c, "Now wipe the stores of %s before their daemons start again. If you want their data, copy it first. On each of their hosts, run:", memberList(lost))
	}
	say(rec.c, "  rmr-stord store remove %s", rec.pool)
	say(rec.c, "  rmr-stord store wipe PATH    # the path that the first command prints")
	say(rec.c, "Then use `rmr-nbd member replace %s ID ADDR`, or `rmr-nbd member remove %[1]s ID`.", rec.pool)
}

func isWithinReach(m rmr.MemberStatus) bool {
	return m.State != rmr.MemberFailed && slices.ContainsFunc(m.Paths, func(p rtrs.PathStats) bool { return p.Up })
}
