package main

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// system is something that fio can load.
type system struct {
	name    string
	host    *rig.Rig
	uri     string   // where it is needed beside fio
	clients []string // fio's jobs
	daemons []*rig.Process
	pool    *rig.Pool // nil for others' software
	cached  bool      // its stores are on a disk, and are to be in the page cache

	beforeRun func() // may be nil
}

func nbdClient(uri string) []string {
	return []string{"--name=client", "--ioengine=nbd", "--uri=" + uri}
}

func (s *system) cpu() (sum time.Duration) {
	for _, p := range s.daemons {
		sum += p.CPU()
	}
	return sum
}

// setup is what sets one pool apart from another.
type setup struct {
	size          int64
	stord, client []string // flags for rmr-stord, and for create and serve
}

func (b *bench) flagsOf(member int) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(b.stordFlags, " "), "{}", strconv.Itoa(member)))
}

func (b *bench) members(host *rig.Rig, flags ...string) (all []*rig.Stord) {
	for i := range 3 {
		all = append(all, host.NewStord(slices.Concat(flags, b.flagsOf(i+1))...).Start())
	}
	return all
}

// newPool serves an empty pool of three members over loopback TCP.
func (b *bench) newPool(name string, host *rig.Rig, s setup) *system {
	pool := host.Create("vol", s.size, b.members(host, s.stord...), s.client...)
	return b.served(name, pool.Serve(slices.Concat(s.client, b.gatewayFlags)...))
}

func (b *bench) served(name string, pool *rig.Pool) *system {
	s := &system{name: name, host: pool.Host, pool: pool, clients: nbdClient(pool.URI()), daemons: []*rig.Process{pool.Gateway}}
	for _, m := range pool.Members {
		s.daemons = append(s.daemons, m.Process)
	}
	b.Cleanup(func() {
		if !b.Failed() {
			s.stop()
		}
	})
	return s
}

// stop ends the daemons in order, so that profiles are written.
func (s *system) stop() {
	for _, p := range s.daemons {
		if p.Running() {
			p.Stop()
		}
	}
}

// older is the build that -against names, if any.
func (b *bench) older(parent string, s setup) []*system {
	if b.against == "" {
		return nil
	}
	return []*system{b.olderPool(b.olderCommands(b.against), parent, s)}
}

// olderPool serves and fills a pool with the commands in bin. They get none of the flags under trial.
func (b *bench) olderPool(bin, parent string, s setup) *system {
	host := rig.New(b, bin, parent)
	pool := host.Create("vol", s.size, host.Stords(3, s.stord...), s.client...)
	return b.served("older", pool.Serve(s.client...)).fill()
}

func (b *bench) newFile(host *rig.Rig) string {
	f, err := os.CreateTemp(host.Dir, "disk")
	host.Must(err)
	defer f.Close()
	host.Must(f.Truncate(b.size))
	return f.Name()
}

// server is the command that serves a file over NBD.
type server func(file, ip, port string) []string

// nbdkitServer hides extents: qemu would ask for them before each read, which is unfairly slow.
func nbdkitServer(file, ip, port string) []string {
	return []string{"nbdkit", "-f", "-i", ip, "-p", port, "--filter=noextents", "file", file}
}

// startServer picks the port itself, since these servers cannot say which they got.
func (b *bench) startServer(host *rig.Rig, serve server) (p *rig.Process, ip, port string) {
	l, err := net.Listen("tcp", rig.Loopback()+":0")
	host.Must(err)
	host.Must(l.Close())
	ip, port, _ = net.SplitHostPort(l.Addr().String())
	p = host.Start(serve(b.newFile(host), ip, port)...)
	awaitExport(host, p, "nbd://"+l.Addr().String())
	return p, ip, port
}

func awaitExport(host *rig.Rig, p *rig.Process, uri string) {
	host.Eventually(uri+" answers", func() bool {
		if !p.Running() {
			host.T.Fatalf("the server of %s has exited", uri)
		}
		return host.Try("nbdinfo", "--size", uri).Status == 0
	})
}

// newQuorum is the peer: qemu writes to three servers, and reads from the first.
func (b *bench) newQuorum(parent string, serve server) *system {
	s := &system{name: "peer", host: b.host(parent)}
	return s.front(slices.Concat([]string{"qemu-storage-daemon"}, b.quorumNode(s, "vol", serve), qemuExport("vol"))...)
}

// quorumNode starts three servers, and returns the arguments that make them a node for qemu.
func (b *bench) quorumNode(s *system, node string, serve server) (args []string) {
	quorum := "driver=quorum,vote-threshold=1,read-pattern=fifo,node-name=" + node
	for i := range 3 {
		p, ip, port := b.startServer(s.host, serve)
		s.daemons = append(s.daemons, p)
		args = append(args, "--blockdev", fmt.Sprintf("driver=nbd,node-name=%s%d,server.type=inet,server.host=%s,server.port=%s", node, i, ip, port))
		quorum += fmt.Sprintf(",children.%d=%s%[1]d", i, node)
	}
	return append(args, "--blockdev", quorum)
}

func qemuExport(node string) []string {
	return []string{"--nbd-server", "addr.type=unix,addr.path=vol.sock", "--export", "type=nbd,id=vol,name=vol,writable=on,node-name=" + node}
}

func (b *bench) newNbdkit(parent string) *system {
	s := &system{name: "one nbdkit", host: b.host(parent)}
	return s.front("nbdkit", "-f", "-U", s.host.Path("vol.sock"), "file", b.newFile(s.host))
}

// front starts the daemon that fio talks to.
func (s *system) front(argv ...string) *system {
	p, uri := s.host.Start(argv...), "nbd+unix:///vol?socket="+s.host.Path("vol.sock")
	awaitExport(s.host, p, uri)
	s.daemons, s.clients = append(s.daemons, p), nbdClient(uri)
	return s
}
