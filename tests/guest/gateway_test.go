//go:build guest

package guest

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestGuestMountOutlivesGateway(t *testing.T) {
	c := newCluster(t, overRDMA, "128M", "--device", "/dev/nbd0")
	mountExt4(t)
	sh(t, "rmr-nbd create other --size 128M %s", strings.Join(c.members, " "))
	l := startLoad(t)

	c.gateway.stop(t)
	c.startGateway(t)
	l.survived(t, "gateway restarted")

	absences := []time.Duration{time.Second}
	if soak {
		absences = append(absences, 25*time.Second, 45*time.Second)
	}
	for _, absence := range absences {
		awaitHealthy(t)
		c.gateway.kill(t)
		time.Sleep(absence)
		c.startGateway(t)
		l.survived(t, fmt.Sprintf("gateway killed and away for %v", absence))
	}

	c.gateway.kill(t)
	refused(t, "belongs to pool vol", "rmr-nbd serve other --device /dev/nbd0 %s", strings.Join(c.members, " "))
	c.startGateway(t)
	l.advance(t)
	l.verify(t)
	c.finish(t)
}

func TestGuestMountWaitsForMembers(t *testing.T) {
	c := newCluster(t, overRDMA, "128M", "--device", "auto")
	mountExt4(t)
	l := startLoad(t)
	// Longer than the kernel's time-out for a request; the slow variant, than the grace period too.
	absence := 7 * time.Second
	if soak {
		absence = 5 * time.Minute
	}
	for _, stord := range c.stords {
		stord.kill(t)
	}
	time.Sleep(absence)
	equal(t, "state without members", poolStatus(t).State, "waiting")
	for i := range c.stords {
		c.startStord(t, i)
	}
	l.survived(t, fmt.Sprintf("all members away for %v", absence))
	l.verify(t)
	c.finish(t)
}

func TestGuestQEMUResumes(t *testing.T) {
	c := newCluster(t, overTCP, "16M")
	options := regexp.MustCompile(`-blockdev (\S+)`).FindStringSubmatch(manual(t, "Under QEMU")[0])[1]
	// qemu-io has QEMU's block layer. It reads back each pattern that it writes, until it is told to stop.
	qemu := start(t, filepath.Join(c.dir, "qemu.log"), "bash", "-eo", "pipefail", "-c", fmt.Sprintf(`cd %s
		feed() {
			for ((n = 1; n < 4000; n++)); do
				echo "write -P $((n %% 255 + 1)) $((n * 4))k 4k"
				while [ "$(grep -c wrote qemu.log)" -lt $n ] && [ ! -e stop ]; do :; done
				[ ! -e stop ] || break
			done
			for ((; n > 0; n--)); do echo "read -P $((n %% 255 + 1)) $((n * 4))k 4k"; done
		}
		feed | qemu-io --image-opts %s`, c.dir, options))
	t.Cleanup(func() { try(t, "touch %s/stop", c.dir) })
	advance := func() {
		before := strings.Count(read(t, qemu.log), "wrote")
		eventually(t, "QEMU goes on", func() bool {
			qemu.mustRun(t)
			out := read(t, qemu.log)
			if strings.Contains(out, "failed") {
				t.Fatal(qemu.tail(t))
			}
			return strings.Count(out, "wrote") > before+5
		})
	}

	advance()
	c.gateway.stop(t)
	c.startGateway(t)
	advance()
	c.gateway.kill(t)
	time.Sleep(time.Second)
	c.startGateway(t)
	advance()
	sh(t, "touch %s/stop", c.dir)
	qemu.wait(t)
	out := read(t, qemu.log)
	equal(t, "blocks read back", strings.Count(out, "read 4096/4096"), strings.Count(out, "wrote 4096/4096"))
}

// The manual says so of a stop and a start. This also shows that the load and the kernel's log do reveal errors.
func TestGuestNBDClientCannotResume(t *testing.T) {
	c := newCluster(t, overTCP, "32M")
	// Without a time-out, a request that is in flight at the restart would hang instead of failing.
	sh(t, "nbd-client -unix %s /dev/nbd0 -N vol -persist -timeout 10; mkfs.ext4 -q /dev/nbd0; mount /dev/nbd0 %s", poolSocket, mountPoint)
	l := startLoad(t)
	c.gateway.stop(t)
	c.startGateway(t)
	eventually(t, "a write fails", func() bool {
		_, err := l.progress()
		return err != nil
	})
	if !kernelTrouble.MatchString(sh(t, "dmesg")) {
		t.Error("the kernel reports no error")
	}
}

func TestGuestDetachNeedsForceUnderAMount(t *testing.T) {
	c := newCluster(t, overTCP, "32M", "--device", "auto")
	mountExt4(t)
	refused(t, "unmount it first", "rmr-nbd detach vol")
	sh(t, "echo kept >%s/note; sync %[1]s/note; rmr-nbd detach vol --force", mountPoint)
	c.gateway.wait(t)
	refused(t, "", "dd if=/dev/zero of=%s/lost bs=4k count=1 conv=fsync", mountPoint)
	sh(t, "umount %s", mountPoint)

	c.startGateway(t)
	awaitHealthy(t)
	sh(t, "mount %s %s; dmesg --clear", poolDevice, mountPoint)
	equal(t, "note", read(t, mountPoint+"/note"), "kept")
	c.finish(t)
}
