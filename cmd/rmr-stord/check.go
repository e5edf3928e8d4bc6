package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/internal/stord/check"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// checkPause lies between two tries, each of which connects to every member anew.
const checkPause = time.Second

func checkCommand() *urfave.Command {
	const idlePools = "It asks the other members, with the daemon's key. A pool that is neither served nor assigned to a host passes.\n" +
		"Exit status: 1 if the check fails, or if the daemon does not run."
	return &urfave.Command{
		Name: "check", Usage: "ask whether this node has caught up, or can be stopped",
		Subcommands: []*urfave.Command{
			{
				Name: "ready", Usage: "succeed if this node's members have joined their pools and are complete",
				Description: idlePools,
				Flags:       checkFlags(),
				Action:      checkAction(check.Ready, "ready"),
			},
			{
				Name: "safe-to-stop", Usage: "succeed if the pools would go on serving without this node, with enough complete copies",
				Description: "A healthy pool that has no copy to spare gets a warning, since no wait would help it.\n" + idlePools,
				Flags:       checkFlags(),
				Action:      checkAction(check.SafeToStop, "safe to stop"),
			},
		},
	}
}

func checkFlags() []urfave.Flag {
	return withDirFlags(
		&urfave.StringFlag{Name: "wait", Usage: "try again for up to `TIME`, as in 30s or 5m", DefaultText: "try once"},
		&urfave.StringSliceFlag{Name: "key-file", Usage: "authenticate with the key in `FILE`", DefaultText: "the daemon's", TakesFile: true},
		&urfave.BoolFlag{Name: "encrypt", Value: true, Usage: "with a key, run TCP paths over TLS", DefaultText: "as the daemon does"},
	)
}

// checkAction makes the action of a check. The verdict completes the sentence "this node is".
func checkAction(question check.Check, verdict string) urfave.ActionFunc {
	return withAdmin(func(c *urfave.Context, admin stord.Admin) error {
		var wait config.Duration
		if err := cli.OverrideText(c, "wait", &wait); err != nil {
			return err
		}
		endpoint, err := checkEndpoint(c, admin)
		if err != nil {
			return err
		}
		defer endpoint.Close()
		deadline := time.Now().Add(wait.Duration)
		for {
			findings, err := checkOnce(c.Context, question, admin, endpoint)
			if err != nil {
				return err
			}
			blocked := slices.ContainsFunc(findings, func(f check.Finding) bool { return f.Blocks })
			if !blocked {
				for _, warning := range findings {
					say(c.App.ErrWriter, "warning: %s", warning)
				}
				say(c.App.Writer, "this node is %s", verdict)
				return nil
			}
			if time.Now().After(deadline) || c.Err() != nil {
				return fmt.Errorf("this node is not %s; %s", verdict, listBlockers(findings))
			}
			time.Sleep(checkPause)
		}
	})
}

// checkEndpoint takes its keys from the flags, or else from the daemon's files, or else from the config file.
func checkEndpoint(c *urfave.Context, admin stord.Admin) (*rtrs.Endpoint, error) {
	s, err := loadSettings(c)
	if err != nil {
		return nil, err
	}
	daemon, err := admin.Status(c.Context)
	if err != nil {
		return nil, err
	}
	if len(daemon.KeyFiles) > 0 {
		s.Security = securityOf(daemon)
	}
	if err := s.Override(c); err != nil {
		return nil, err
	}
	keys, err := s.Keys()
	if err != nil {
		return nil, err
	}
	return rtrs.NewEndpoint(rtrs.Config{Log: zerolog.Nop(), Name: "rmr-stord check", Keys: keys, Plaintext: s.Plaintext()}), nil
}

func securityOf(daemon stord.Status) cli.Security {
	security := cli.Security{Encrypt: new(!daemon.Plaintext)}
	for _, path := range daemon.KeyFiles {
		security.KeyFiles = append(security.KeyFiles, config.FileName{Path: path})
	}
	return security
}

func checkOnce(ctx context.Context, question check.Check, admin stord.Admin, endpoint *rtrs.Endpoint) ([]check.Finding, error) {
	status, err := admin.Status(ctx)
	if err != nil {
		return nil, err
	}
	// It moves no data, and each node reserves memory for the queue.
	client, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint, Log: zerolog.Nop(), QueueDepth: 1})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return question.Run(ctx, client, status.Listed), nil
}

// listBlockers names the first few, since one dead node can block hundreds of pools.
func listBlockers(findings []check.Finding) string {
	const most = 3
	var texts []string
	for _, finding := range findings {
		if finding.Blocks {
			texts = append(texts, finding.String())
		}
	}
	if len(texts) > most {
		texts = append(texts[:most], fmt.Sprintf("and %d more", len(texts)-most))
	}
	return strings.Join(texts, "; ")
}
