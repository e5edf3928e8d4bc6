//go:build integration

package main

import (
	"crypto/rand"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	kib        = 1 << 10
	grain      = 16 * kib
	originSize = 256 * mib
)

// origin is a served pool, and a file that gets the same writes. The file is what a copy must equal.
type origin struct {
	*rig.Pool
	model string
	// changed has the offsets of the grains that were changed since the last snapshot.
	changed []int64
}

// newOrigin makes a pool with 16 MiB of data in two places.
func newOrigin(h *rig.Rig, members int, serveFlags ...string) *origin {
	o := &origin{Pool: h.Create("vol", originSize, h.Stords(members)).Serve(serveFlags...), model: h.Sparse(originSize)}
	o.scribble(0, 12*mib)
	o.scribble(200*mib, 4*mib)
	return o
}

func (o *origin) scribble(offset, length int64) {
	data := make([]byte, length)
	_, _ = rand.Read(data)
	o.put(offset, data)
}

func (o *origin) put(offset int64, data []byte) {
	h := o.Host
	c := o.Connect()
	defer c.Close()
	h.Must(c.WriteFUA(data, offset))
	patch(h, o.model, offset, data)
	for at := offset - offset%grain; at < offset+int64(len(data)); at += grain {
		o.changed = append(o.changed, at)
	}
}

// snapshot returns the offsets of the grains that have changed since the one before.
func (o *origin) snapshot(name string) (changed []int64) {
	o.Host.Run("rmr-nbd", "snapshot", "create", o.Name, name)
	slices.Sort(o.changed)
	changed = slices.Compact(o.changed)
	o.changed = nil
	return changed
}

func (o *origin) snapshotURI(name string) string { return unixURI(o.Name+"@"+name, o.Socket()) }

// traffic is what the pool's gateway has sent to its members and received from them.
func traffic(p *rig.Pool) (sent, received int64) {
	for _, m := range p.Status().Members {
		for _, path := range m.Paths {
			sent += path.BytesSent
			received += path.BytesReceived
		}
	}
	return sent, received
}

func patch(h *rig.Rig, path string, offset int64, data []byte) {
	h.T.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	h.Must(err)
	defer f.Close()
	_, err = f.WriteAt(data, offset)
	h.Must(err)
}

func unixURI(export, socket string) string { return "nbd+unix:///" + export + "?socket=" + socket }

// compareImages demands that qemu-img exits with a status: 0 if the images are equal, and 1 if they differ.
func compareImages(h *rig.Rig, status int, raw, other string) {
	h.T.Helper()
	format := "raw"
	if strings.HasSuffix(other, ".qcow2") {
		format = "qcow2"
	}
	h.Expect(status, "identical|mismatch", "qemu-img", "compare", "-f", "raw", "-F", format, raw, other)
}

func requireEqual(h *rig.Rig, raw, other string) {
	h.T.Helper()
	compareImages(h, 0, raw, other)
}

func requireAtMost(h *rig.Rig, what string, got, most int64) {
	h.T.Helper()
	h.T.Logf("%s: %d KiB, of at most %d", what, got/kib, most/kib)
	if got > most {
		h.T.Fatalf("%s: %d bytes are too many", what, got)
	}
}

// withServer runs f with the URI of qemu-nbd or nbdkit, which both write their pid once they listen.
func withServer(h *rig.Rig, f func(uri string), argv ...string) {
	h.T.Helper()
	socket, pidFile := h.Path("server.sock"), h.Path("server.pid")
	flags := []string{"--persistent", "--socket", socket, "--pid-file", pidFile}
	if argv[0] == "nbdkit" {
		flags = []string{"--foreground", "--unix", socket, "--pidfile", pidFile}
	}
	server := h.Start(slices.Concat(argv[:1], flags, argv[1:])...)
	h.Eventually(argv[0]+" listens", func() bool {
		_, err := os.Stat(pidFile)
		return err == nil
	})
	f(unixURI("", socket))
	server.Stop()
	h.Must(os.RemoveAll(pidFile))
	h.Must(os.RemoveAll(socket))
}

// stallAfter stands before a Unix socket, and passes on only the first bytes that one client sends.
// It closes stalled once it has.
func stallAfter(h *rig.Rig, socket string, bytes int64) (uri string, stalled <-chan struct{}) {
	l, err := net.Listen("tcp", rig.Loopback()+":0")
	h.Must(err)
	h.T.Cleanup(func() { l.Close() })
	server, err := net.Dial("unix", socket)
	h.Must(err)
	reached := make(chan struct{})
	go func() {
		defer server.Close()
		client, err := l.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		go func() { _, _ = io.Copy(client, server) }()
		if _, err := io.CopyN(server, client, bytes); err != nil {
			return
		}
		close(reached)
		_, _ = io.Copy(io.Discard, client)
	}()
	return "nbd://" + l.Addr().String(), reached
}

func awaitClosed(h *rig.Rig, what string, c <-chan struct{}) {
	h.T.Helper()
	h.Eventually(what, func() bool {
		select {
		case <-c:
			return true
		default:
			return false
		}
	})
}
