//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rmr-nbd/rmr/internal/manual"
	"github.com/rmr-nbd/rmr/internal/rig"
)

// TestTutorial types the page into an ordinary user's shell, and demands the output that the page shows.
func TestTutorial(t *testing.T) {
	parent := parallel(t)
	parent.Must(os.Chmod(parent.Dir, 0o755))
	h := parent.Isolated()
	page := readPage(h, "tutorial")
	var script strings.Builder
	for _, block := range shellBlocks(page)[1:] { // The first block builds the programs.
		script.WriteString(block.Text)
	}
	const reportFailures = "trap 'echo \"FAILED: $BASH_COMMAND\"' ERR\n"
	h.Must(os.WriteFile(h.Path("tutorial.sh"), []byte(reportFailures+script.String()), 0o644))
	user := asNobody(h, filepath.Join(work, "bin"))
	// The namespace of process ids ends the daemons if the script fails.
	shell := h.Start(slices.Concat([]string{"unshare", "--pid", "--kill-child", "--mount-proc"}, user("exec bash tutorial.sh"))...)
	shell.Expect(0, "")

	// The status of a degraded pool is 1.
	failed := regexp.MustCompile(`FAILED: .*`).FindAllString(shell.Log(), -1)
	if !slices.Equal(failed, []string{"FAILED: rmr-nbd status vol"}) {
		t.Errorf("commands that failed: %q", failed)
	}
	for _, block := range page.Blocks {
		// What a member has missed shows only once the gateway has polled the others.
		shown := strings.TrimSuffix(block.Text, "4 MiB\n")
		if block.Language == "" && !strings.Contains(shell.Log(), shown) {
			t.Errorf("%s: the commands do not print\n%s", block.Heading, block.Text)
		}
	}
}

// story follows some sections of a guide on a fresh site, and checks what they have done.
type story struct {
	page      string
	play      func(*site)
	nodeFlags []string
}

var stories = map[string]story{
	"release 1": {page: "install", play: addChecksums, nodeFlags: []string{"--checksums=false"}},
	"members":   {page: "operations", play: changeMembers},
	"pools":     {page: "operations", play: managePools},
	"disks":     {page: "failures", play: mendDisks},
	"hosts":     {page: "failures", play: loseHosts},
	"snapshots": {page: "snapshots", play: useSnapshots},
	"backup":    {page: "backup", play: backUp},
	"failover":  {page: "failover", play: failOver},
	"machines":  {page: "virtual-machines", play: serveMachine},
	"status":    {page: "monitoring", play: func(s *site) { s.says(s.follow("Status"), "healthy") }},
	"networks":  {page: "networks", play: changePaths},
	"keys":      {page: "security", play: func(s *site) { s.says(s.follow("Read-only keys"), `vol +healthy`) }},
}

// notTyped has the sections of the guides whose commands no story types.
var notTyped = []string{
	// tests/guest follows these, under systemd.
	"1. Every host: the package", "2. One host: the key", "3. Each storage host: the daemon", "4. Each storage host: a disk",
	"5. The compute host: the pool", "6. The compute host: the mount", "Under QEMU", "Under nbd-client", "Upgrading", "Removing",
	"A mount and a service",
	// These need a device.
	"A full disk", "Getting files back",
	// checkRecipe and the tests of live migration follow these.
	"Reading a store without this software", "QEMU alone",
	// No test follows these.
	"libvirt", "Under Pacemaker",
}

func TestGuides(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var played []manual.Page
	typed := map[manual.Block]bool{}
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			h := parallel(t).Isolated()
			s := newSite(h, readPage(h, story.page), story.nodeFlags)
			var blocks []manual.Block
			s.typed = func(b manual.Block) { blocks = append(blocks, b) }
			story.play(s)

			mu.Lock()
			defer mu.Unlock()
			played = append(played, s.page)
			for _, b := range blocks {
				typed[b] = true
			}
		})
	}
	t.Cleanup(func() {
		if len(played) < len(stories) {
			return // One has failed, or was not selected.
		}
		for _, page := range played {
			for _, b := range shellBlocks(page) {
				if !typed[b] && !slices.Contains(notTyped, b.Heading) {
					t.Errorf("%s: no story types this block under %q:\n%s", page.Path, b.Heading, b.Text)
				}
			}
		}
	})
}

func (s *site) says(output, pattern string) {
	s.T.Helper()
	if !regexp.MustCompile(pattern).MatchString(output) {
		s.T.Fatalf("the output does not match %q:\n%s", pattern, output)
	}
}

func (s *site) status() string { return s.Try("rmr-nbd", "status", "vol").Stdout }

func addChecksums(s *site) {
	s.says(s.status(), `checksums +no`)
	s.says(s.follow("From release 1"), `(?s)checksums +yes.*first .*ready`)
	s.follow("Under /dev/rmr/POOL")
	s.intact()
}

func changeMembers(s *site) {
	s.follow("Checking a pool")
	s.follow("Scrubbing")
	s.follow("Restarting a storage host")
	s.follow("Longer maintenance")
	s.says(s.follow("Adding a member"), "4 of 4 copies")
	s.storage = s.nodes[3]
	s.follow("Removing a member", 0)
	s.Eventually("the node knows of its removal", func() bool { return s.storage.Store("vol").State == "replaced" })
	s.says(s.follow("Removing a member", 1), regexp.QuoteMeta(s.storage.File("vol")))
	s.follow("Replacing a member")
	s.says(s.status(), `3 +normal +tcp://10.0.0.14`)
	s.intact()
}

func managePools(s *site) {
	s.follow("Least number of copies")
	s.follow("Growing")
	s.follow("Slowing a resync")
	s.follow("Limiting a pool")
	s.says(s.status(), `(?s)768 MiB.*100 MiB`)
	s.says(s.follow("Creating more pools"), "pool web: created")
	s.says(s.follow("Choosing nodes"), `member 3: .*\n$`)

	s.compute = s.WithEnv("RMR_RUN_DIR="+s.Host().Dir, "RMR_CONFIG_DIR="+s.Host().Dir)
	s.follow("Working from another host")
	s.says(s.status(), `size +1 GiB`)
	s.intact()

	s.compute = s.Rig
	s.follow("Deleting a pool")
	s.Expect(1, "", "test", "-e", s.nodes[0].File("vol"))
}

func mendDisks(s *site) {
	s.substitutes = []string{"/dev/disk/by-id/NEW-DISK", s.Path("new-disk")}
	s.follow("A dead disk")
	s.says(s.storage.Do("store", "list"), "new-disk")
	s.follow("A slow member")

	s.Run("dd", "if=/dev/urandom", "of="+s.nodes[1].File("vol"), "bs=512", "seek=2048", "count=1", "conv=notrunc")
	s.says(s.follow("Bad blocks"), "repaired")

	s.storage = s.nodes[2]
	s.Must(os.Remove(s.storage.File("vol")))
	var descriptor string
	s.Eventually("the daemon misses its file", func() bool {
		descriptor = regexp.MustCompile(`/proc/\d+/fd/\d+`).FindString(s.storage.Do("status"))
		return descriptor != ""
	})
	s.pool.AwaitMember(3, out...)
	s.substitutes = []string{"/proc/812/fd/9", descriptor, "rmr:", "root:"}
	s.follow("A deleted store")
	s.intact()
}

func loseHosts(s *site) {
	s.pool.Gateway.Kill()
	s.follow("A dead compute host")
	s.intact()

	old := s.pool
	s.moveToAnotherHost()
	s.follow("If the old gateway is still alive")
	s.pool.Gateway.Await("serving NBD")
	old.Gateway.Expect(3, "fenced")
	s.pool.AwaitState("healthy")

	s.nodes[1].Kill()
	s.nodes[2].Kill()
	s.pool.AwaitState("waiting")
	s.follow("1. Go on from a surviving member")
	s.storage = s.nodes[1]
	s.follow("2. Keep the lost members from returning")
	s.Expect(1, "", "test", "-e", s.storage.File("vol"))
	s.follow("A failed device")
	s.holds(s.pool.URI(), "0x11")
}

func useSnapshots(s *site) {
	s.follow("Taking a snapshot")
	s.write("0x22")
	s.follow("Reading a snapshot through NBD")
	s.holds("old.img", "0x11")
	s.follow("Salvaging a damaged snapshot")
	s.holds("salvaged.img", "0x11")
	s.follow("Rolling back")
	s.intact()
	s.follow("Deleting a snapshot")
	s.follow("Space")
	s.follow("On a schedule")
	s.says(s.Run("rmr-nbd", "snapshot", "list", "vol"), `^NAME.*\nscheduled\.auto-.*\n$`)
}

func backUp(s *site) {
	s.follow("A full backup")
	s.holds("vol.img", "0x11")
	s.follow("Clones")
	clone := &rig.Pool{Host: s.Rig, Name: "test", Members: s.nodes[:3]}
	s.holds(clone.Serve().URI(), "0x11")

	// The next sections need both snapshots, and the one on incremental backups deletes the older.
	s.write("0x22")
	s.Run("rmr-nbd", "snapshot", "create", "vol", "tuesday")
	s.follow("Keeping every day")
	s.follow("Importing a disk")
	imported := &rig.Pool{Host: s.Rig, Name: "new", Members: s.nodes[:3]}
	s.holds(imported.Serve().URI(), "0x22")

	second := s.Create("second", 512*mib, s.nodes[3:]).Serve()
	s.substitutes = []string{"nbds://site2.example.org/vol?tls-certificates=/etc/rmr/site2", second.URI()}
	s.follow("A second site")
	s.holds(second.URI(), "0x22")

	s.Run("rmr-nbd", "snapshot", "delete", "vol", "tuesday", "--yes")
	s.follow("Incremental backups")
	s.write("0x33")
	s.follow("Restoring")
	s.holds(s.pool.URI(), "0x22")
}

func failOver(s *site) {
	s.Run("rmr-nbd", "member", "remove", "vol", "3", "--yes")
	s.says(s.follow("A witness"), "witness")
	s.says(s.follow("Does this host serve it?"), "witness")

	holder := s.pool
	s.moveToAnotherHost()
	s.follow("A standby")
	s.pool.Await("it stands by", func(status rig.PoolStatus) bool { return status.Standby })
	holder.Gateway.Stop()
	s.pool.Gateway.Await("serving NBD")
	s.intact()
}

func serveMachine(s *site) {
	s.pool.Gateway.Stop()
	s.substitutes = []string{"libvirt-qemu", qemuGroup}
	s.follow("Serving the disk")
	s.pool.Gateway.Await("serving NBD")
	s.says(s.Run("stat", "--format=%g", s.pool.Socket()), qemuGroup)
	s.intact()
}

func changePaths(s *site) {
	relisten := func(node *rig.Stord, addresses ...string) {
		node.Stop()
		node.Listen = addresses
		node.Start()
	}
	relisten(s.nodes[0], "tcp://10.0.0.11", "tcp://10.1.0.11")
	s.pool.AwaitState("healthy")
	s.follow("Adding a second path")
	s.follow("Choosing among paths")
	s.follow("Working on a link")
	relisten(s.nodes[1], "tcp://10.0.0.22")
	s.follow("A new address")
	s.says(s.status(), `(?s)1 +normal +tcp://10.0.0.11\S*,tcp://10.1.0.11.*2 +normal +tcp://10.0.0.22`)
	s.intact()
}
