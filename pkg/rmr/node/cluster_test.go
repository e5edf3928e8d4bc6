package node

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/internal/sim/simrt"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const testChunk = 8192

// cluster is two nodes with any number of pools. The test plays the gateway, step by step.
type cluster struct {
	*testing.T
	rt    *simrt.Runtime
	net   *rtrs.MemNet
	hosts [3]*host // at their member ids
	pools byte
	mon   sched.Monitor
	log   bytes.Buffer
}

type host struct {
	node  *Node
	addr  string
	link  *link.Link
	disks map[string]*testDisk
	room  Room
}

func (h *host) Provide(pool string) (Disk, error) { return h.disks[pool], nil }
func (h *host) Discard(string) error              { return nil }
func (h *host) Explain(string) error              { return nil }
func (h *host) Room(string) (Room, error)         { return h.room, nil }

// forgiving hides that the simulator's runtime lets no panic be caught.
type forgiving struct{ sched.Runtime }

func withCluster(t *testing.T, test func(c *cluster)) {
	runCluster(t, nil, func(rt sched.Runtime) sched.Runtime { return rt }, test)
}

func withForgivingCluster(t *testing.T, test func(c *cluster)) {
	runCluster(t, nil, func(rt sched.Runtime) sched.Runtime { return forgiving{rt} }, test)
}

func runCluster(t *testing.T, keys *rtrs.Keyring, wrap func(sched.Runtime) sched.Runtime, test func(c *cluster)) {
	c := &cluster{T: t, rt: simrt.New(1)}
	c.mon.Init(c.rt)
	err := c.rt.Run(func() {
		c.net = rtrs.NewMemNet(c.rt, nil)
		gateway := rtrs.NewEndpoint(rtrs.Config{Runtime: c.rt, Mem: c.net.Host("gateway"), Keys: keys})
		dialer := link.Dialer{Endpoint: gateway, Runtime: c.rt}
		var ends []func()
		for i, name := range []string{"one", "two"} {
			h := &host{addr: "mem://" + name + ":1", disks: map[string]*testDisk{}}
			c.hosts[i+1] = h
			endpoint := rtrs.NewEndpoint(rtrs.Config{Runtime: c.rt, Mem: c.net.Host(name), Keys: keys})
			var err error
			h.node, err = New(Config{
				Endpoint: endpoint, Runtime: wrap(c.rt), Boot: [16]byte{1}, Storage: h, Log: zerolog.New(&c.log),
				Listen: []rtrs.Addr{{Scheme: rtrs.SchemeMem, Host: name, Port: 1}},
			})
			c.must(err)
			c.must(h.node.Listen())
			h.link, err = dialer.Get(h.addr)
			c.must(err)
			ends = append(ends, func() { _ = h.node.Close() }, endpoint.Close) // a planted fault may fail it
		}
		test(c)
		dialer.Close()
		gateway.Close()
		for _, end := range ends {
			end()
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) refused(err error, words string) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		c.Fatalf("got %v, want an error with %q", err, words)
	}
}

// pool has a store on each host. view is the one that the next step uses.
type pool struct {
	c     *cluster
	shape wire.Shape
	view  wire.View
	count uint64
}

// planPool gives each host a disk for a pool, and makes no store yet.
func (c *cluster) planPool(name string, size int64) *pool {
	c.pools++
	p := &pool{
		c: c, shape: wire.Shape{Name: name, Pool: wire.ID{c.pools}, Size: size, ChunkSize: testChunk, BlockSize: 512},
		view: wire.View{ID: wire.ViewID{Seq: 1}, Gateway: 1, Size: size, W: 1, Active: 3, Complete: 3},
	}
	for id := 1; id <= 2; id++ {
		p.view.Members[id] = wire.Member{Store: wire.ID{c.pools, byte(id)}, Addr: c.hosts[id].addr}
		c.hosts[id].disks[name] = newTestDisk(c.rt)
	}
	return p
}

func (c *cluster) newPool(name string, size int64) *pool {
	p := c.planPool(name, size)
	for id := 1; id <= 2; id++ {
		c.must(p.create(id))
		c.must(p.control(id, wire.OpConfirm, &p.view, nil))
	}
	return p
}

func (p *pool) disk(id int) *testDisk { return p.c.hosts[id].disks[p.shape.Name] }

func (p *pool) create(id int) error {
	return p.control(id, wire.OpCreate, &wire.Create{Shape: p.shape}, nil)
}

func (p *pool) call(id int, call *link.Call) error {
	p.c.mon.Lock()
	defer p.c.mon.Unlock()
	call.Store = p.view.Members[id].Store
	call.View = p.view.ID
	call.Timeout = time.Minute
	return p.c.hosts[id].link.Do(&p.c.mon, call)
}

func (p *pool) control(id int, op wire.Op, body, answer wire.Message) error {
	return p.call(id, &link.Call{Header: wire.Header{Op: op}, Body: body, Answer: answer})
}

func (p *pool) write(id int, off int64, text string) error {
	p.count++
	h := wire.Header{Op: wire.OpWrite, Count: p.count, Offset: off, Length: int64(len(text))}
	return p.call(id, &link.Call{Header: h, Data: []byte(text)})
}

func (p *pool) report(id int) (report wire.Report) {
	p.c.Helper()
	p.c.must(p.control(id, wire.OpProbe, &wire.Probe{Name: p.shape.Name}, &report))
	return report
}

func (p *pool) poll(id int) error { return p.control(id, wire.OpPoll, &wire.Poll{Gateway: 1}, nil) }

func (p *pool) ranges(id, member int) (answer wire.Ranges) {
	p.c.Helper()
	p.c.must(p.control(id, wire.OpRanges, &wire.Ranges{Member: member}, &answer))
	return answer
}

func (p *pool) info(id int) Info {
	for _, info := range p.c.hosts[id].node.Status() {
		if info.Pool == p.shape.Name {
			return info
		}
	}
	p.c.Fatalf("host %d has no store of %s", id, p.shape.Name)
	return Info{}
}

// lead starts a new epoch with a member as its source, and returns its token.
func (p *pool) lead(source int) uint64 {
	p.view.ID = wire.ViewID{Epoch: p.view.ID.Epoch + 1, Seq: 1}
	p.view.Active = wire.One(source)
	p.view.Complete = wire.One(source)
	var report wire.Report
	p.c.must(p.control(source, wire.OpGrant, &wire.Grant{Gateway: 1}, &report))
	p.c.must(p.control(source, wire.OpLead, &wire.Join{Token: report.Token, Size: p.view.Size}, nil))
	return report.Token
}

func (p *pool) install(id int) error { return p.control(id, wire.OpInstall, &p.view, nil) }

// serveAlone assembles the pool with one member.
func (p *pool) serveAlone(id int) {
	p.lead(id)
	p.c.must(p.install(id))
}

// assemble has the other member join from the source, and leaves it syncing.
func (p *pool) assemble(source int, untrusted bool) {
	c, other := p.c, 3-source
	token := p.lead(source)
	p.view.Active = 3
	var begun wire.Join
	c.must(p.control(other, wire.OpJoinBegin, &wire.Join{Gateway: 1, Token: 1, Size: p.view.Size, Untrusted: untrusted}, &begun))
	var page wire.MapPage
	c.must(p.control(source, wire.OpMapGet, &wire.MapPage{Token: token, Member: other}, &page))
	c.must(p.control(other, wire.OpMapAdd, &wire.MapPage{Token: begun.Token, Bits: page.Bits}, nil))
	c.must(p.control(other, wire.OpJoinEnd, &wire.Join{Token: begun.Token, Size: p.view.Size}, nil))
	c.must(errors.Join(p.install(other), p.install(source)))
}

// fill gives one member data that the other lacks, with its checksums, behind the back of both.
func (p *pool) fill(id int) {
	medium := p.disk(id).medium
	data := bytes.Repeat([]byte("data"), int(p.view.Size/4))
	medium.Poke(data, store.DataOffset)

	s, err := store.Open(medium.Open(nil))
	p.c.must(err)
	page := store.SumPage{Generation: 1} // these pools need only one
	for i, block := range slices.Collect(slices.Chunk(data, store.SumBlock)) {
		page.SetEntry(i, store.SumEntry{Sum: store.SumOf(block)})
	}
	encoded := make([]byte, store.PageCopySize)
	s.SumCodec().Encode(encoded, &page)
	medium.Poke(slices.Concat(encoded, encoded), s.SumPlace().Offset)
}

func (p *pool) stored(id int) []byte {
	data := make([]byte, p.view.Size)
	p.disk(id).medium.Peek(data, store.DataOffset)
	return data
}

// reattach restarts a member in order.
func (p *pool) reattach(id int) error {
	n := p.c.hosts[id].node
	p.c.must(n.Detach(p.shape.Name, true))
	p.disk(id).reopen()
	return n.Attach(p.shape.Name, p.disk(id))
}

// testDisk has all the optional methods, and a hook that a test can change.
type testDisk struct {
	*simdisk.Handle
	rt     *simrt.Runtime
	medium *simdisk.Medium
	hook   func(op simdisk.Op, off int64) error
	// other is called by the methods that the medium has no hook for.
	other               func(method string)
	device              int64 // its size, if it is one
	slowPunch, slowZero bool
	queues              bool
}

func newTestDisk(rt *simrt.Runtime) *testDisk {
	d := &testDisk{rt: rt, medium: simdisk.New(simdisk.Options{}), other: func(string) {}}
	d.reopen()
	return d
}

func (d *testDisk) reopen() {
	d.Handle = d.medium.Open(func(op simdisk.Op, off, _ int64) error {
		if d.hook == nil {
			return nil
		}
		return d.hook(op, off)
	})
}

func (d *testDisk) makeDevice(size int64) {
	d.device = size
	d.medium = simdisk.New(simdisk.Options{Size: size})
	d.reopen()
}

func (d *testDisk) Grow(size int64) error {
	if d.device != 0 && size > d.device {
		return syscall.ENOSPC
	}
	return d.Handle.Grow(size)
}

func (d *testDisk) Progress() uint64 {
	d.other("Progress")
	return d.Handle.Progress()
}

func (d *testDisk) Close() error {
	d.other("Close")
	return d.Handle.Close()
}

func (d *testDisk) StartWriteAt(p []byte, off int64, done func(error, *sched.Batch), _ *sched.Batch) bool {
	d.other("StartWriteAt")
	if d.queues {
		d.rt.Go(func() { done(d.WriteAt(p, off), nil) })
	}
	return d.queues
}

func (d *testDisk) Zeroing() (punch, inPlace bool)    { return !d.slowPunch, !d.slowZero }
func (d *testDisk) Geometry() (logical, physical int) { return 512, 4096 }
func (d *testDisk) Allocated() (int64, error)         { return d.medium.Used(), nil }

func (d *testDisk) Room() (free int64, fixed bool, err error) {
	d.other("Room")
	if d.device != 0 {
		return d.device, true, nil
	}
	return 77 << 30, false, nil
}
