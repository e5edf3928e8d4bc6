package controller

// A controller in a process of its own is killed at each step of a call: when a storage node is
// about to get the n-th piece that it sends. Another controller then takes its place.

import (
	"bufio"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/rs/zerolog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// victimVariable has this program be a controller. It holds the socket and then the nodes, with spaces between.
const victimVariable = "RMR_CSI_VICTIM"

func runVictim() {
	words := strings.Fields(os.Getenv(victimVariable))
	config := Config{ClientConfig: gateway.ClientConfig{Log: zerolog.Nop()}}
	for _, address := range words[1:] {
		config.Nodes = append(config.Nodes, pathsOf(address))
	}
	listener, err := csi.Endpoint{Path: words[0]}.Listen()
	if err != nil {
		panic(err)
	}
	c, err := Start(config)
	if err != nil {
		panic(err)
	}
	<-c.sweeper.done
	server := csi.NewServer(zerolog.Nop())
	spec.RegisterControllerServer(server, c)
	fmt.Println("ready")
	panic(server.Serve(context.Background(), listener))
}

// killAt makes a call to a new controller, and kills that at a step, or else once it has answered.
// It returns how many steps it has seen.
func (c *cluster) killAt(step int64, call func(spec.ControllerClient) error) (steps int64) {
	socket := fmt.Sprint(os.Getenv("RMR_RUN_DIR"), "/", serial.Add(1), ".sock")
	words := []string{socket}
	for _, node := range c.addresses() {
		words = append(words, rtrs.FormatPaths(node))
	}
	var older []int64 // each node's connections that are not the victim's
	for _, n := range c.storage {
		older = append(older, n.dialled.Load())
	}
	victim := exec.Command(os.Args[0])
	victim.Env = append(os.Environ(), victimVariable+"="+strings.Join(words, " "))
	victim.Stderr = os.Stderr
	victim.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := victim.StdoutPipe()
	c.must(err)
	c.must(victim.Start())
	kill := sync.OnceFunc(func() {
		_ = victim.Process.Kill()
		_ = victim.Wait()
	})
	defer kill()
	_, err = bufio.NewReader(out).ReadString('\n')
	c.must(err)
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	c.must(err)
	defer conn.Close()

	var seen atomic.Int64
	for i, n := range c.storage {
		n.passes.Store(new(func(connection int64) bool {
			if connection <= older[i] || seen.Add(1) < step {
				return true
			}
			kill()
			return false
		}))
		defer n.passes.Store(nil)
	}
	err = call(spec.NewControllerClient(conn))
	if seen.Load() < step {
		c.must(err)
	}
	return seen.Load()
}

// crashCase is a call, and what must hold once it has been repeated.
type crashCase struct {
	// prepare runs before each call, and returns the request.
	prepare func() call
	// check also restores what prepare has found.
	check func()
	// sample is how many steps are tried, at random. A soak tries all.
	sample int
}

// call goes to the victim if there is one, and else to the cluster's own controller.
type call func(victim spec.ControllerClient) error

func (c *cluster) creating(r *spec.CreateVolumeRequest) call {
	return func(victim spec.ControllerClient) error {
		if victim == nil {
			return c.tryCreate(r)
		}
		_, err := victim.CreateVolume(c.ctx(), r)
		return err
	}
}

func (c *cluster) deleting(id string) call {
	return func(victim spec.ControllerClient) error {
		if victim == nil {
			return c.tryDelete(id)
		}
		_, err := victim.DeleteVolume(c.ctx(), &spec.DeleteVolumeRequest{VolumeId: id})
		return err
	}
}

// repeat does as Kubernetes does: it goes on until it has a final answer.
func (c *cluster) repeat(f call) {
	c.Helper()
	var err error
	defer func() {
		if err != nil {
			c.Logf("the last error: %v", err)
		}
	}()
	c.eventually("the repeated call has an answer", func() bool {
		err = f(nil)
		return status.Code(err) != codes.Unavailable && status.Code(err) != codes.Aborted
	})
	c.must(err)
}

func (c *cluster) crashAtEachStep(test crashCase) {
	try := func(step int64) (steps int64) {
		defer func() {
			if c.Failed() {
				c.Logf("the controller was killed at step %d", step)
			}
		}()
		f := test.prepare()
		steps = c.killAt(step, f)
		c.repeat(f)
		test.check()
		return steps
	}
	steps := rand.Perm(int(try(math.MaxInt64)))
	tried := steps
	if os.Getenv("RMR_SOAK") == "" {
		tried = steps[:min(len(steps), test.sample)]
	}
	for _, step := range tried {
		try(int64(step) + 1)
	}
	c.Logf("killed at %d of %d steps", len(tried), len(steps))
}

// onlyVolumeBeside demands one new volume that is whole, and returns it.
func (c *cluster) onlyVolumeBeside(known []string, stores ...string) string {
	c.Helper()
	ids := slices.DeleteFunc(c.volumeIDs(), func(id string) bool { return slices.Contains(known, id) })
	if len(ids) != 1 {
		c.Fatalf("the new volumes are %q, want one", ids)
	}
	c.wantStores(stores...)
	return ids[0]
}

func TestCrashInCreation(t *testing.T) {
	c := newCluster(t, "", "", "", "")
	c.crashAtEachStep(crashCase{
		sample:  math.MaxInt,
		prepare: func() call { return c.creating(claim("vol", mib, "witness=false", "maxIOPS=100")) },
		check: func() {
			s := c.status("vol")
			if len(c.stores()) != 2 || s.MaxIOPS != 100 {
				t.Fatalf("the stores are %q, and the limit is %d", c.stores(), s.MaxIOPS)
			}
			c.repeat(c.deleting(c.onlyVolumeBeside(nil, c.stores()...)))
			c.wantStores()
		},
	})
}

func TestCrashInDeletion(t *testing.T) {
	for name, hadSnapshot := range map[string]bool{"plain": false, "after snapshots": true} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, "", "", "")
			c.crashAtEachStep(crashCase{
				sample: 12,
				prepare: func() call {
					c.repeat(c.creating(claim("vol", mib)))
					id := c.volumeIDs()[0]
					if hadSnapshot {
						c.must(c.tryDeleteSnapshot(c.mustSnapshot(id, "s")))
					}
					return c.deleting(id)
				},
				check: func() { c.wantStores() },
			})
		})
	}
}

func TestCrashInCopy(t *testing.T) {
	for _, kind := range []string{"clone", "restore"} {
		t.Run(kind, func(t *testing.T) {
			c := newCluster(t, "", "")
			origin := c.mustCreate(claim("vol", mib))
			c.fill(origin, "data")
			source := origin
			if kind == "restore" {
				source = c.mustSnapshot(origin, "s")
			}
			snapshots := c.snapshotsIn(origin)
			c.crashAtEachStep(crashCase{
				sample:  6,
				prepare: func() call { return c.creating(copyOf(source, "copy", mib)) },
				check: func() {
					id := c.onlyVolumeBeside([]string{origin}, "0/vol", "1/vol", "0/copy", "1/copy")
					if now := c.snapshotsIn(origin); !slices.Equal(now, snapshots) {
						t.Fatalf("the source has the snapshots %q, want %q", now, snapshots)
					}
					c.wantVolumeData(id, "data")
					c.repeat(c.deleting(id))
				},
			})
		})
	}
}

func TestCrashInSnapshot(t *testing.T) {
	c := newCluster(t, "", "")
	var id string
	c.crashAtEachStep(crashCase{
		sample: 6,
		prepare: func() call {
			c.repeat(c.creating(claim("vol", 4*mib)))
			id = c.volumeIDs()[0]
			request := &spec.CreateSnapshotRequest{SourceVolumeId: id, Name: "s"}
			return func(victim spec.ControllerClient) (err error) {
				if victim == nil {
					_, err = c.CreateSnapshot(c.ctx(), request)
				} else {
					_, err = victim.CreateSnapshot(c.ctx(), request)
				}
				return err
			}
		},
		check: func() {
			c.wantSnapshots(&spec.ListSnapshotsRequest{}, id+"@csi-s")
			if s := c.status("vol"); s.SnapshotSpace != s.Size || s.SnapshotFull != defaultBudget.full {
				t.Fatalf("its snapshots have %d bytes, and the policy %s", s.SnapshotSpace, s.SnapshotFull)
			}
			c.must(c.tryDeleteSnapshot(id + "@csi-s"))
			c.repeat(c.deleting(id))
		},
	})
}

func TestCrashInDeletionOfTheLastSnapshot(t *testing.T) {
	c := newCluster(t, "", "")
	c.crashAtEachStep(crashCase{
		sample: 6,
		prepare: func() call {
			c.repeat(c.creating(claim("vol", mib)))
			id := c.volumeIDs()[0]
			snapshot := c.mustSnapshot(id, "s")
			c.must(c.tryDelete(id))
			return func(victim spec.ControllerClient) error {
				if victim == nil {
					return c.tryDeleteSnapshot(snapshot)
				}
				_, err := victim.DeleteSnapshot(c.ctx(), &spec.DeleteSnapshotRequest{SnapshotId: snapshot})
				return err
			}
		},
		check: func() { c.wantStores() },
	})
}

// TestCrashThatNoCallFollows leaves the remains to the sweeper, unless the clone was finished.
func TestCrashThatNoCallFollows(t *testing.T) {
	c := newCluster(t, "", "")
	origin := c.mustCreate(claim("vol", mib))
	c.crashAtEachStep(crashCase{
		sample: 6,
		prepare: func() call {
			clone := c.creating(copyOf(origin, "pvc-copy", mib))
			return func(victim spec.ControllerClient) error {
				if victim == nil {
					return nil
				}
				return clone(victim)
			}
		},
		check: func() {
			c.restart()
			c.eventually("nothing is left behind", func() bool {
				c.sweeper.sweep(c.ctx())
				for _, id := range c.volumeIDs() {
					if id != origin {
						c.repeat(c.deleting(id))
					}
				}
				return slices.Equal(c.stores(), []string{"0/vol", "1/vol"}) && c.snapshotsIn(origin) == nil
			})
		},
	})
}
