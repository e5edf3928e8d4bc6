// Package rig runs the real daemons, and the tools around them, for tests and
// benchmarks. It knows the daemons only as a user does: by their commands, JSON
// and logs. Whatever it starts or mounts is undone when its owner ends.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"
)

// Patience bounds every wait. It is long because machines are shared: only a hang reaches it.
const Patience = 90 * time.Second

// T is the part of [testing.TB] that a rig needs, so that a program can own one too.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
}

// Build compiles both commands into a folder. It must be called from within the module.
func Build(bin string) error {
	const commands = "github.com/rmr-nbd/rmr/cmd/"
	out, err := exec.Command("go", "build", "-o", bin+"/", commands+"rmr-nbd", commands+"rmr-stord").CombinedOutput()
	if err != nil {
		return fmt.Errorf("building the commands: %w\n%s", err, out)
	}
	return nil
}

// Rig is one host: a folder, and the environment that its commands share.
type Rig struct {
	T   T
	Dir string

	bin   string
	netns string // a path; empty for the caller's own
	boot  string // a file that stands in for the kernel's boot id
	env   []string
}

// New makes a host in a new folder under parent; "" means the temporary files.
// The commands rmr-nbd and rmr-stord are taken from bin.
func New(t T, bin, parent string) *Rig {
	t.Helper()
	r := &Rig{T: t, bin: bin}
	var err error
	r.Dir, err = os.MkdirTemp(parent, "rmr") // short, because sockets live in it
	r.Must(err)
	t.Cleanup(func() { r.Must(os.RemoveAll(r.Dir)) })
	return r
}

// Host makes another host, whose commands do not see the daemons of this one.
func (r *Rig) Host() *Rig { return New(r.T, r.bin, r.Dir) }

// With returns the same host with the commands in bin, as after an upgrade. What runs already goes on.
func (r *Rig) With(bin string) *Rig {
	upgraded := *r
	upgraded.bin = bin
	return &upgraded
}

// WithEnv returns the same host, whose commands get more variables, given as NAME=VALUE.
func (r *Rig) WithEnv(variables ...string) *Rig {
	changed := *r
	changed.env = variables
	return &changed
}

// Path names a file in the host's folder.
func (r *Rig) Path(name string) string { return filepath.Join(r.Dir, name) }

// Must ends the test on an error.
func (r *Rig) Must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatalf("%v", err)
	}
}

// Eventually waits until done says so.
func (r *Rig) Eventually(what string, done func() bool) {
	r.T.Helper()
	if !poll(100*time.Millisecond, done) {
		r.T.Fatalf("gave up waiting until %s", what)
	}
}

func poll(longestPause time.Duration, done func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := longestPause / 8; !done(); pause = min(2*pause, longestPause) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

var serial atomic.Uint32

// unique returns a name that no other call in this process returns.
func unique(prefix string) string { return fmt.Sprintf("%s%d", prefix, serial.Add(1)) }

// Loopback returns a loopback address that nobody else uses. A port picked on
// it stays free while its daemon restarts, since connections leave from 127.0.0.1.
func Loopback() string {
	n := serial.Add(1)
	return fmt.Sprintf("127.%d.%d.%d", 1+os.Getpid()%250, n/250%250, 1+n%250)
}
