package main

import (
	"errors"
	"fmt"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/nbdclient"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func copyCommand() *urfave.Command {
	return &urfave.Command{
		Name: "copy", Usage: "back up a snapshot, or restore or import an image into a pool", ArgsUsage: "SOURCE TARGET",
		Description: "copy POOL@NAME IMAGE   backs up a snapshot; with --since it writes only what has changed.\n" +
			"copy IMAGE POOL        overwrites a pool, which must exist and have no client.\n" +
			"An IMAGE is a raw file, a block device, or an NBD URI such as nbd://HOST/EXPORT or\n" +
			"nbd+unix:///EXPORT?socket=PATH. Holes stay holes. If a copy is cut short, run it again.\n" +
			"The IMAGE is on this host. If another host serves the pool, the data passes through a member, which is slower,\n" +
			"and a pool that is attached there as a kernel device can be overwritten only there.",
		Flags: poolFlags(
			&urfave.StringFlag{Name: "since", Usage: "the target holds the snapshot `OLDER`, so write only what has changed since"},
			&urfave.BoolFlag{Name: "compare-all", Usage: "with --since, first compare all of the target with OLDER, and not only samples", DisableDefaultText: true},
			cli.YesFlag(),
		),
		Action: copyAction,
	}
}

func copyAction(c *urfave.Context) error {
	source, target := c.Args().Get(0), c.Args().Get(1)
	switch {
	case source == "" || target == "":
		return cli.Usagef("the source or the target is empty")
	case c.Bool("compare-all") && !c.IsSet("since"):
		return cli.Usagef("--compare-all needs --since")
	case namesSnapshot(source):
		return copyOut(c, source, target)
	case c.IsSet("since"):
		return cli.Usagef("--since needs a snapshot as the source, as in POOL@NAME")
	}
	if rmr.CheckName(target) != nil {
		return cli.Usagef("to copy a pool out, take a snapshot and give POOL@NAME as the source; to copy into a pool, give its name as the target, and not %q", target)
	}
	return copyIn(c, source, target)
}

// namesSnapshot tells POOL@NAME from a path or a URI.
func namesSnapshot(arg string) bool {
	return strings.Contains(arg, "@") && !strings.Contains(arg, "/")
}

// parseSnapshot checks an argument POOL@NAME.
func parseSnapshot(arg string) (pool, name string, err error) {
	pool, name, found := strings.Cut(arg, "@")
	if !found {
		return "", "", cli.Usagef("%.80q names no snapshot; give POOL@NAME", arg)
	}
	if err := checkNames(pool); err != nil {
		return "", "", err
	}
	if err := rmr.CheckSnapshotName(name); err != nil {
		return "", "", cli.Exit(cli.ExitUsage, err)
	}
	return pool, name, nil
}

// copyBlock is what a copy's requests are multiples of, but for the last.
const copyBlock = 4096

// dialImage connects to the export that a URI names.
func dialImage(c *urfave.Context, text string) (*nbdclient.Conn, error) {
	uri, err := nbdclient.ParseURI(text)
	if err != nil {
		return nil, cli.Exit(cli.ExitUsage, err)
	}
	conn, err := uri.Dial(c.Context)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text, err)
	}
	if conn.Alignment() > copyBlock {
		conn.Close()
		return nil, fmt.Errorf("%s: its blocks have %d bytes, and a copy needs blocks of at most %d", text, conn.Alignment(), copyBlock)
	}
	return conn, nil
}

// holdsData reports whether the first bytes of a disk are anything but holes.
func holdsData(disk rmr.CopySource, bytes int64) (bool, error) {
	for off := int64(0); off < bytes; {
		n, hole, err := disk.Extent(off, bytes-off)
		if err != nil {
			return false, fmt.Errorf("look for data on the target: %w", err)
		}
		if !hole {
			return true, nil
		}
		off += n
	}
	return false, nil
}

// confirmOverwrite asks, unless nothing but holes would be overwritten.
func confirmOverwrite(c *urfave.Context, target rmr.CopySource, bytes int64, consequence string) error {
	if c.Bool("yes") {
		return nil
	}
	occupied, err := holdsData(target, bytes)
	if err != nil {
		return err
	}
	if !occupied {
		return nil
	}
	return cli.Confirm(c, consequence)
}

// runCopy shows the progress of a copy, and says in its error what has become of the target.
// prepare runs when the target has passed all checks, and may ask the user.
func runCopy(c *urfave.Context, prepare func() error, run func(rmr.CopyConfig) (rmr.CopyResult, error)) (rmr.CopyResult, error) {
	progress := cli.NewProgress(c.App.ErrWriter, "compare")
	writing := false
	beforeWrite := func() error {
		progress.Close()
		progress = cli.NewProgress(c.App.ErrWriter, "copy")
		err := prepare()
		writing = err == nil
		return err
	}
	result, err := run(rmr.CopyConfig{Progress: func(done, total int64) { progress.Set(done, total) }, BeforeWrite: beforeWrite})
	progress.Close()
	if err == nil || !writing {
		return result, err
	}
	return result, partialCopyError{orInterrupted(c, err)}
}

// partialCopyError is the failure of a copy that has begun to write.
type partialCopyError struct{ cause error }

func (e partialCopyError) Error() string {
	return e.cause.Error() + "; the copy is not whole, so run the command again"
}

func (e partialCopyError) Unwrap() error { return e.cause }

// orInterrupted names a signal as the cause of the errors that follow from it.
func orInterrupted(c *urfave.Context, err error) error {
	if c.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

func describeCopy(r rmr.CopyResult) string {
	text := size.Format(r.Written) + " written"
	if r.Zeroed > 0 {
		text += ", " + size.Format(r.Zeroed) + " zeroed"
	}
	if r.Compared > 0 {
		text += ", " + size.Format(r.Compared) + " compared"
	}
	return text
}
