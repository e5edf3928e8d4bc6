package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/systemd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func listenFlag() urfave.Flag {
	return &urfave.StringSliceFlag{
		Name: "listen", Usage: "serve NBD at `ADDR`: unix://PATH or tcp://HOST[:PORT]", DefaultText: "POOL.sock in /run/rmr or RMR_RUN_DIR",
	}
}

func serveCommand() *urfave.Command {
	return &urfave.Command{
		Name: "serve", Usage: "serve pools as NBD sockets or as /dev/nbdX", ArgsUsage: "[POOL...]",
		Description: "It waits until the members can prove that they have the newest data.\n" +
			"Without POOL it serves each pool that has a table in the config file, and on SIGHUP\n" +
			"takes on the pools that the file has gained and lets go of those that it has lost.\n" +
			"On SIGTERM it finishes what is in flight, and leaves a device for the next gateway.\n" +
			"On SIGUSR2 it restarts from the program on disk, and keeps its NBD connections, except those with TLS.\n" +
			"Exit status: 2 for bad settings; 3 if it was fenced, another gateway holds the pool,\n" +
			"writes were lost, the pool is an unfinished clone, or it needs a feature that this release lacks.",
		Flags: slices.Concat([]urfave.Flag{
			listenFlag(),
			&urfave.StringFlag{Name: "socket-group", Usage: "let the users in `GROUP`, such as an unprivileged QEMU, connect to the Unix sockets for NBD"},
			&urfave.StringFlag{Name: "device", Usage: "attach or resume `DEVICE`, /dev/nbdN or auto, and link /dev/rmr/POOL to it; no socket then without --listen"},
			&urfave.StringFlag{Name: "grace", Usage: "have the device's I/O wait for `TIME` while no gateway runs", DefaultText: "2m"},
			&urfave.BoolFlag{Name: "takeover", Usage: "fence the gateway that holds the pool", DisableDefaultText: true},
			&urfave.BoolFlag{Name: "standby", Usage: "wait while another gateway holds the pool, and take it when that one is gone", DisableDefaultText: true},
			&urfave.BoolFlag{Name: "migratable", Usage: "for live migration: serve the socket on several hosts, and move the pool to the one that gets a request; never mount it on two", DisableDefaultText: true},
			&urfave.BoolFlag{Name: "read-only", Usage: "refuse writes", DisableDefaultText: true},
			&urfave.StringFlag{Name: "queue-depth", Usage: "send each member up to `N` requests of a pool at once, at most 512", DefaultText: "128"},
			&urfave.StringFlag{Name: "connections", Usage: "open `N` connections on each path, at most 16, so that more CPUs can share its traffic", DefaultText: "over TCP one for every four CPUs, up to 8; over RDMA 1"},
			&urfave.StringFlag{Name: "io-timeout", Usage: "drop a member that does not answer within `TIME`", DefaultText: "5s"},
			&urfave.StringFlag{Name: "wait-timeout", Usage: "fail I/O that has waited for members for `TIME`", DefaultText: "wait for ever"},
			&urfave.BoolFlag{Name: "keep-slow-members", Usage: "never set aside a member that drags the pool down", DisableDefaultText: true},
			restartFlag(), policyFlag(), reconnectsFlag(), cli.TOSFlag(),
			&urfave.StringFlag{Name: "metrics", Usage: "serve /metrics and /healthz at `HOST:PORT`"},
			&urfave.StringFlag{Name: "tls-cert", Usage: "require STARTTLS of NBD clients on TCP, and show the certificate in `FILE`", TakesFile: true},
			&urfave.StringFlag{Name: "tls-key", Usage: "that certificate's key is in `FILE`", TakesFile: true},
			&urfave.StringFlag{Name: "tls-ca", Usage: "let in NBD clients whose certificates the authority in `FILE` has signed", TakesFile: true},
		}, memberFlags(), cli.SecurityFlags(), cli.LogFlags(), cli.ProfileFlags()),
		Action: serve,
	}
}

func serve(c *urfave.Context) error {
	pools := c.Args().Slice()
	if err := checkNames(pools...); err != nil {
		return err
	}
	if c.Bool("standby") && c.Bool("takeover") {
		return cli.Usagef("--standby waits for the holder, and --takeover fences it; give only one")
	}
	if c.Bool("takeover") && len(pools) == 0 {
		return cli.Usagef("--takeover would fence the holder of every pool in the config file; name the pools to take over")
	}
	reloads := newReloader(c)
	restarts := newRestarter(c)
	config, err := reloads.firstConfig(pools)
	if err != nil {
		dropInherited()
		return err
	}
	if c.IsSet(rehearsalFlag) {
		return answerRehearsal(c, config)
	}
	systemd.Protect(config.Log)
	if err := restarts.inherit(&config); err != nil {
		return err
	}
	life, stop := restarts.life()
	defer stop()
	err = runGateway(life, c, config, reloads, restarts)
	return errors.Join(restarts.passOn(), err)
}

// runGateway returns when the gateway has stopped, which it does when life ends.
func runGateway(life context.Context, c *urfave.Context, config gateway.Config, reloads *reloader, restarts *restarter) error {
	if warning := cli.ConfigWarning(c); warning != "" {
		config.Log.Warn().Msg(warning)
	}
	cli.SurviveHangup()
	stopProfile, err := cli.StartProfile(c)
	if err != nil {
		return err
	}
	defer stopProfile()
	g, err := gateway.Start(life, config)
	if err != nil {
		return serveExit(err)
	}
	restarts.follow(g)

	// The watchdog must be fed during the stop too.
	alive, stop := context.WithCancel(context.Background())
	defer stop()
	stopWatching := context.AfterFunc(c.Context, systemd.Stopping)
	defer stopWatching()
	go systemd.Supervise(alive, func() string { return reloads.complaint() + statusLine(g) })
	go reloads.run(g, config.Log)
	select {
	case <-g.Usable():
		systemd.Status(statusLine(g))
		systemd.Ready()
	case <-g.StartFailed():
		_ = g.Close() // Wait returns the same.
	case <-g.Done():
	}
	err = g.Wait()
	if err != nil {
		systemd.Status(err.Error())
	}
	return serveExit(err)
}

func serveExit(err error) error {
	switch {
	case gateway.Final(err):
		return cli.Exit(cli.ExitFinal, err)
	case errors.Is(err, gateway.ErrExposed), errors.Is(err, rtrs.ErrReadOnlyKey):
		return cli.Exit(cli.ExitUsage, err)
	}
	return err
}

// maxInStatusLine is the most pools that the status line describes. systemd drops a long line.
const maxInStatusLine = 8

func statusLine(g *gateway.Gateway) string {
	all := g.Status()
	var lines []string
	if len(all) == 0 || len(all) > maxInStatusLine {
		total := len(all)
		all = slices.DeleteFunc(all, func(s gateway.Status) bool { return s.State == rmr.Healthy })
		lines = append(lines, fmt.Sprintf("%d of %d pools healthy", total-len(all), total))
	}
	for _, s := range all[:min(len(all), maxInStatusLine)] {
		lines = append(lines, s.Summary())
	}
	return strings.Join(lines, "; ")
}
