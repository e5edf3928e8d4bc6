//go:build integration

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/rmr-nbd/rmr/internal/manual"
	"github.com/rmr-nbd/rmr/internal/rig"
)

// site is the example of the guides, in a network of its own: the pool vol on
// 10.0.0.11 to 10.0.0.13, and a spare node. It types a guide's commands as an
// administrator would, but it has TCP for RDMA, a socket for the device, a
// folder for the system's folders, and itself for systemd.
type site struct {
	*rig.Rig
	pool  *rig.Pool
	nodes []*rig.Stord
	page  manual.Page
	typed func(manual.Block) // is told of each block

	compute     *rig.Rig   // where rmr-nbd commands are typed
	storage     *rig.Stord // where rmr-stord commands are typed
	substitutes []string   // pairs of a text in the guide and what is typed for it
	definitions string     // the variables that the guide has set so far
}

// needsDevice matches the commands that only the tests in the guest can run.
var needsDevice = regexp.MustCompile(`^(mount|umount|fsck|fstrim|resize2fs|mkdir -p /mnt|rmr-nbd (snapshot )?(at|de)tach)\b`)

func newSite(h *rig.Rig, page manual.Page, nodeFlags []string) *site {
	s := &site{Rig: h, page: page, compute: h}
	for _, address := range []string{"10.0.0.11", "10.0.0.12", "10.0.0.13", "10.0.0.14", "10.0.0.22", "10.1.0.11"} {
		h.Run("ip", "address", "add", address, "dev", "lo")
	}
	h.Run("rmr-nbd", "keygen", "key")
	for host := 11; host <= 14; host++ {
		node := h.NewStord(append([]string{"--key-file", "key"}, nodeFlags...)...)
		node.Listen = []string{fmt.Sprint("tcp://10.0.0.", host)}
		s.nodes = append(s.nodes, node.Start())
		h.Must(os.WriteFile(node.Dir+"/stord.toml", fmt.Appendf(nil, "dir = %q\n", node.Dir), 0o600))
	}
	s.storage = s.nodes[0]
	config := fmt.Sprintf("key-file = [%q]\n[pool.vol]\nmember = [\"tcp://10.0.0.11\", \"tcp://10.0.0.12\", \"tcp://10.0.0.13\"]\n", h.Path("key"))
	h.Must(os.WriteFile(h.Path("nbd.toml"), []byte(config), 0o600))
	s.pool = h.Create("vol", 512*mib, s.nodes[:3]).Serve()
	s.write("0x11")
	return s
}

func (s *site) write(pattern string) {
	s.T.Helper()
	s.Run("qemu-io", "-f", "raw", "-c", "write -P "+pattern+" 0 1M", s.pool.URI())
}

// holds demands what write has written, of an export or a file.
func (s *site) holds(image, pattern string) {
	s.T.Helper()
	s.Run("qemu-io", "-f", "raw", "-r", "-c", "read -P "+pattern+" 0 1M", image)
}

// intact demands a healthy pool with the data that it had at first.
func (s *site) intact() {
	s.T.Helper()
	s.holds(s.pool.URI(), "0x11")
	s.pool.AwaitState("healthy")
}

// moveToAnotherHost has the commands typed on a compute host with the same key and config file.
func (s *site) moveToAnotherHost() {
	another := s.WithEnv("RMR_CONFIG_DIR=" + s.Dir)
	another.Dir = s.Host().Dir // It keeps the network, and gets its own sockets.
	s.compute = another
}

// follow types the blocks under a heading: all of them, or those with the given indexes. It returns their output.
func (s *site) follow(heading string, indexes ...int) (output string) {
	s.T.Helper()
	blocks := slices.DeleteFunc(shellBlocks(s.page), func(b manual.Block) bool { return b.Heading != heading })
	if len(blocks) == 0 {
		s.T.Fatalf("%s has no commands under %q", s.page.Path, heading)
	}
	for i, block := range blocks {
		if len(indexes) > 0 && !slices.Contains(indexes, i) {
			continue
		}
		s.typed(block)
		statements, err := block.Statements()
		s.Must(err)
		for _, statement := range statements {
			output += s.enter(statement)
		}
	}
	return output
}

func (s *site) enter(statement manual.Statement) (output string) {
	s.T.Helper()
	line := s.localize(statement.Text)
	switch {
	case needsDevice.MatchString(line):
	case statement.Defines:
		s.definitions += line + "\n"
	case strings.HasPrefix(line, "systemctl "):
		s.systemctl(strings.TrimPrefix(line, "systemctl "))
	case strings.HasPrefix(line, "rmr-nbd serve "):
		s.pool = s.pool.From(s.compute)
		s.pool.Gateway = s.compute.Start("bash", "-c", "exec "+line)
	case strings.HasPrefix(line, "rmr-stord "):
		return s.confirming(s.WithEnv("RMR_CONFIG_DIR="+s.storage.Dir), line)
	default:
		return s.confirming(s.compute, s.definitions+line)
	}
	return ""
}

func (s *site) localize(line string) string {
	return strings.NewReplacer(slices.Concat(s.substitutes, []string{
		"rdma://", "tcp://", " --freeze /mnt/vol", "",
		"/var/lib/rmr", s.storage.Dir, "/etc/rmr", s.Dir, "/run/rmr", s.Dir, "/run", s.Dir, "/backup", s.Dir,
	})...).Replace(line)
}

// confirming runs a line that must succeed, and says yes if it wants to ask a question.
func (s *site) confirming(host *rig.Rig, line string) string {
	s.T.Helper()
	got := host.Try("bash", "-ec", line)
	if got.Status != 0 && strings.Contains(got.Stderr, "--yes") {
		got = host.Try("bash", "-ec", line+" --yes")
	}
	if got.Status != 0 {
		s.T.Fatalf("%s: status %d:\n%s%s", line, got.Status, got.Stdout, got.Stderr)
	}
	return got.Stdout
}

func (s *site) systemctl(arguments string) {
	s.T.Helper()
	switch arguments {
	case "restart rmr-stord":
		s.storage.Stop()
		s.storage.Start()
	case "restart rmr-nbd@vol", "enable --now rmr-nbd@vol":
		s.pool.Gateway.Signal(syscall.SIGTERM)
		s.pool.Gateway.Wait()
		s.pool.Launch().Gateway.Await("serving NBD")
	case "disable --now rmr-nbd@vol rmr-scrub@vol.timer":
		s.pool.Gateway.Stop()
	case "enable --now rmr-snapshot@vol.timer":
	default:
		s.T.Fatalf("the site cannot play `systemctl %s`", arguments)
	}
}

func shellBlocks(page manual.Page) []manual.Block {
	return slices.DeleteFunc(slices.Clone(page.Blocks), func(b manual.Block) bool { return b.Language != "sh" })
}

func readPage(h *rig.Rig, name string) manual.Page {
	h.T.Helper()
	page, err := manual.Read(os.DirFS("../.."), "docs/"+name+".md")
	h.Must(err)
	return page
}
