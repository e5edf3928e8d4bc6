package main

import (
	"errors"
	"slices"

	"github.com/rs/zerolog"
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/doctor"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func doctorCommand() *urfave.Command {
	return &urfave.Command{
		Name: "doctor", Usage: "check this host and the way to each member", ArgsUsage: "[POOL]",
		Description: "Without POOL it checks the members given by --member, or else the pools served on\n" +
			"this host or listed in the config file. It changes nothing.\n" +
			"Exit status: 1 if it finds a problem. A warning is about trouble that may come,\n" +
			"and a note about something that is not in use.",
		Flags:  poolFlags(cli.JSONFlag()),
		Action: runDoctor,
	}
}

func runDoctor(c *urfave.Context) error {
	pools := c.Args().Slice()
	if err := checkNames(pools...); err != nil {
		return err
	}
	if len(pools) == 0 && !c.IsSet("member") {
		var err error
		pools, err = knownPools(c)
		if err != nil {
			return err
		}
	}
	if len(pools) == 0 {
		pools = []string{""}
	}
	var examined []doctor.Pool
	for _, pool := range pools {
		p, err := doctorPool(c, pool)
		if err != nil {
			return err
		}
		examined = append(examined, p)
	}
	findings := doctor.Examine(c.Context, examined)
	if c.Bool("json") {
		if err := cli.PrintJSON(c, findings); err != nil {
			return err
		}
	} else {
		for _, f := range findings {
			say(c, "%-7s  %s: %s", f.Level, f.Subject, f.Text)
			if f.Cure != "" {
				say(c, "%-7s  cure: %s", "", f.Cure)
			}
		}
	}
	if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Problem }) {
		return errors.New("found problems; see each one's cure")
	}
	return nil
}

func doctorPool(c *urfave.Context, pool string) (doctor.Pool, error) {
	s, err := settings.Load(c, pool)
	if err != nil {
		return doctor.Pool{}, err
	}
	p := doctor.Pool{
		Name: pool, Members: config.Addrs(s.Members), Device: s.Device.Path != "", KeyFiles: s.KeyPaths(), Flags: reachFlags(c),
		Client: gateway.ClientConfig{Log: zerolog.Nop(), Plaintext: s.Plaintext(), RDMATOS: s.RDMATOS.Byte, QueueDepth: s.QueueDepth.N},
	}
	if pool == "" {
		return p, nil
	}
	r, err := gateway.Find(c.Context, pool, rmr.ID{})
	if !r.Status.Standby {
		p.Served = r.Status.Status
	}
	if len(p.Members) > 0 {
		if !c.IsSet("member") {
			p.File = settings.File(c)
		}
		return p, nil
	}
	if errors.Is(err, gateway.ErrNoGateway) {
		return p, noMembers(pool, s)
	}
	p.Members = r.Status.MemberAddrs()
	return p, err
}
