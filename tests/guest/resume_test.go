//go:build guest

package guest

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const peerRunDir = "/run/peer"

// elsewhere returns a command line for another host of the same name, which sees no device or gateway of this one.
// Its mounts follow this host's, since a private copy of one would keep the device in use.
func elsewhere(command string) []string {
	script := "mount -t tmpfs none /sys/block; export RMR_RUN_DIR=" + peerRunDir + "; exec " + command
	return []string{"unshare", "--mount", "--propagation", "slave", "sh", "-ec", script}
}

// newWitnessedCluster has two members and a witness, and no gateway yet.
func newWitnessedCluster(t *testing.T) *cluster {
	c := &cluster{dir: t.TempDir()}
	t.Cleanup(func() { c.tearDown(t) })
	for i := range c.stords {
		c.startStord(t, i)
		c.members = append(c.members, "--member", fmt.Sprintf(overTCP, port(i)))
	}
	whenReachable(t, fmt.Sprintf("rmr-nbd create vol --size 32M %s --witness %s", strings.Join(c.members, " "), c.members[5]))
	return c
}

func TestGuestResumeIgnoresTheHostsName(t *testing.T) {
	c := newWitnessedCluster(t)
	serve := "rmr-nbd serve vol --log-format text " + strings.Join(c.members, " ")
	named := func(name string, command ...string) []string {
		return append([]string{"unshare", "--uts", "sh", "-ec", `hostname "$0"; exec "$@"`, name}, command...)
	}
	serveAs := func(name string) {
		c.gateway = start(t, filepath.Join(c.dir, "gateway.log"), named(name, strings.Fields(serve+" --device auto")...)...)
	}
	const write = "dd if=/dev/urandom of=" + poolDevice + " bs=4k count=1 oflag=direct conv=fsync"
	for _, name := range []string{"first", "second"} {
		serveAs(name)
		sh(t, "rmr-nbd wait vol --local --timeout 2m; %s", write)
		refused(t, "a gateway serves", "rmr-nbd detach vol --force --orphaned")
		c.gateway.stop(t)
	}

	namesake := start(t, filepath.Join(c.dir, "namesake.log"), named("second", elsewhere(serve+" --device none")...)...)
	sh(t, "RMR_RUN_DIR=%s rmr-nbd wait vol --local --timeout 2m", peerRunDir)
	namesake.stop(t)
	serveAs("second")
	eventually(t, "the gateway is refused", func() bool { return !c.gateway.running() })
	equal(t, "exit status", c.gateway.cmd.ProcessState.ExitCode(), 3)
	sh(t, "grep 'has served the pool since the client here attached' %s", c.gateway.log)
}

func TestGuestResumeIsNotMadeSafeByACommand(t *testing.T) {
	c := newWitnessedCluster(t)
	members := strings.Join(c.members, " ")
	c.flags = []string{"--device", "auto"}
	c.startGateway(t)
	sh(t, "rmr-nbd wait vol --local --timeout 2m")
	must(t, c.gateway.cmd.Process.Signal(syscall.SIGSTOP))

	// Commands in this run folder do not see the frozen gateway, but do see its device.
	const command = "RMR_RUN_DIR=/run/command rmr-nbd set vol --sync-depth 2 %s"
	eventually(t, "a command holds the pool in the device's place", func() bool {
		_, status := try(t, command, members)
		return status == 0
	})
	other := start(t, filepath.Join(c.dir, "other.log"), elsewhere("rmr-nbd serve vol --device none "+members)...)
	sh(t, "RMR_RUN_DIR=%s rmr-nbd wait vol --local --timeout 2m", peerRunDir)
	other.stop(t)
	refused(t, "has served the pool since the client here attached", command, members)
}
