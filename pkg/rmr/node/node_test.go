package node

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/internal/sim/simrt"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const testSize = 1 << 20

var (
	testStore = wire.ID{1}
	testShape = wire.Shape{Name: "vol", Pool: wire.ID{2}, Size: testSize, ChunkSize: 8192, BlockSize: 512}
)

func testView(epoch, seq uint64) *wire.View {
	return &wire.View{
		ID: wire.ViewID{Epoch: epoch, Seq: seq}, Gateway: 1, Size: testSize, W: 1, Active: 1, Complete: 1,
		Members: wire.Members{1: {Store: testStore, Addr: "mem://node:1"}, 2: {Store: wire.ID{3}, Addr: "mem://peer:1"}},
	}
}

// bench speaks to one node as a gateway would, or would not.
type bench struct {
	t      *testing.T
	rt     *simrt.Runtime
	medium *simdisk.Medium
	node   *Node
	link   *link.Link
	mon    sched.Monitor
}

// withMember runs test on a member that has joined in view 1.1.
func withMember(t *testing.T, test func(b *bench)) {
	withMemberOn(t, func(b *bench) Disk { return b.medium.Open(nil) }, test)
}

func withMemberOn(t *testing.T, open func(b *bench) Disk, test func(b *bench)) {
	withMemberOfFormat(t, store.Format2, open, test)
}

func withMemberOfFormat(t *testing.T, format int, open func(b *bench) Disk, test func(b *bench)) {
	b := &bench{t: t, rt: simrt.New(1), medium: simdisk.New(simdisk.Options{Limit: 64 << 20})}
	b.mon.Init(b.rt)
	err := b.rt.Run(func() {
		endpoint := rtrs.NewEndpoint(rtrs.Config{Runtime: b.rt, Mem: rtrs.NewMemNet(b.rt, nil).Host("node")})
		defer endpoint.Close()
		var err error
		b.node, err = New(Config{
			Endpoint: endpoint, Runtime: b.rt, Boot: [16]byte{1}, NoChecksums: format == store.Format1,
			Listen: []rtrs.Addr{{Scheme: rtrs.SchemeMem, Host: "node", Port: 1}},
		})
		b.want(wire.OK, err)
		defer b.node.Close()
		d := open(b)
		b.want(wire.OK, errors.Join(Label(d, "vol"), b.node.Attach("vol", d), b.node.Listen()))
		dialer := link.Dialer{Endpoint: endpoint, Runtime: b.rt}
		defer dialer.Close()
		b.link, err = dialer.Get("mem://node:1")
		b.want(wire.OK, err)

		b.want(wire.OK, b.control(wire.OpCreate, 0, 0, &wire.Create{Shape: testShape}, nil))
		b.want(wire.OK, b.control(wire.OpConfirm, 0, 1, testView(0, 1), nil))
		b.lead(1)
		test(b)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func (b *bench) lead(epoch uint64) {
	var report wire.Report
	b.want(wire.OK, b.control(wire.OpGrant, epoch, 0, &wire.Grant{Gateway: 1}, &report))
	b.want(wire.OK, b.control(wire.OpLead, epoch, 1, &wire.Join{Token: report.Token, Size: testSize}, nil))
	b.want(wire.OK, b.control(wire.OpInstall, epoch, 1, testView(epoch, 1), nil))
}

func (b *bench) want(code wire.Code, err error) {
	b.t.Helper()
	if wire.CodeOf(err) != code {
		b.t.Fatalf("got %v (%d), want outcome %d", err, wire.CodeOf(err), code)
	}
}

func (b *bench) call(c *link.Call) error {
	b.mon.Lock()
	defer b.mon.Unlock()
	c.Store, c.Timeout = testStore, time.Minute
	return b.link.Do(&b.mon, c)
}

func (b *bench) control(op wire.Op, epoch, seq uint64, body, answer wire.Message) error {
	return b.call(&link.Call{Header: wire.Header{Op: op, View: wire.ViewID{Epoch: epoch, Seq: seq}}, Body: body, Answer: answer})
}

func (b *bench) write(epoch, count uint64, off int64, text string) error {
	h := wire.Header{Op: wire.OpWrite, View: wire.ViewID{Epoch: epoch, Seq: 1}, Count: count, Offset: off, Length: int64(len(text))}
	return b.call(&link.Call{Header: h, Data: []byte(text)})
}

func TestLateAndRepeatedMessagesChangeNothing(t *testing.T) {
	withMember(t, func(b *bench) {
		b.want(wire.OK, b.write(1, 5, 0, "good"))
		b.want(wire.Invalid, b.write(1, 5, 0, "same"))
		b.want(wire.Invalid, b.write(1, 4, 0, "late"))
		b.want(wire.Invalid, b.write(1, 6, testSize-2, "maps"))
		b.want(wire.OK, b.control(wire.OpInstall, 1, 1, testView(1, 1), nil))
		b.want(wire.Stale, b.control(wire.OpGrant, 1, 0, &wire.Grant{Gateway: 1}, nil))
		b.want(wire.Held, b.control(wire.OpGrant, 2, 0, &wire.Grant{Gateway: 2}, nil))

		b.want(wire.OK, b.control(wire.OpJoinBegin, 1, 0, &wire.Join{Gateway: 1, Token: 7, Size: testSize}, nil))
		b.want(wire.Unjoined, b.control(wire.OpJoinBegin, 1, 0, &wire.Join{Gateway: 1, Token: 7, Size: testSize}, nil))
		b.want(wire.Unjoined, b.write(1, 9, 0, "idle"))
		b.want(wire.Unjoined, b.control(wire.OpInstall, 1, 1, testView(1, 1), nil))
		b.want(wire.Unjoined, b.control(wire.OpInstall, 1, 2, testView(1, 2), nil))

		b.lead(2)
		b.want(wire.OK, b.write(2, 1, 512, "next"))
		b.want(wire.Stale, b.write(1, 10, 0, "past"))
		b.want(wire.Stale, b.control(wire.OpInstall, 1, 3, testView(1, 3), nil))
		b.want(wire.Stale, b.control(wire.OpJoinBegin, 1, 0, &wire.Join{Token: 8, Size: testSize}, nil))
		got := make([]byte, 4)
		if b.medium.Peek(got, store.DataOffset); string(got) != "good" {
			t.Errorf("the store holds %q", got)
		}
	})
}

func TestIntentIsClearedOnlyAfterTheWriteIsRetired(t *testing.T) {
	withMember(t, func(b *bench) {
		intent := func() int64 {
			info, err := Inspect(b.medium.Open(nil))
			b.want(wire.OK, err)
			return info.Maps[1].Bytes
		}
		b.want(wire.OK, b.write(1, 1, 0, "data"))
		if b.rt.Sleep(time.Minute); intent() == 0 {
			t.Fatal("the intent of a write in the table was cleared")
		}
		b.want(wire.OK, b.control(wire.OpPoll, 1, 1, &wire.Poll{Gateway: 1, Retire: 1}, nil))
		if b.rt.Sleep(3 * settleEvery); intent() != 0 {
			t.Fatal("the intent stays")
		}
		b.want(wire.Invalid, b.write(1, 1, 0, "same"))
	})
}

func TestAFetchGetsTheDataAndTheWritesInIt(t *testing.T) {
	const block = wire.HashBlock
	withMember(t, func(b *bench) {
		b.want(wire.OK, b.write(1, 7, block, "data"))
		want := wire.AppendEntry(append([]byte("data"), zeros[4:]...), 0, 7)
		h := wire.Header{Op: wire.OpFetch, View: wire.ViewID{Epoch: 1, Seq: 1}, Count: 1, Length: 2 * block}
		compared := link.Call{Header: h, Data: bytes.Repeat([]byte{1}, keyLen+2*wire.HashLen)}
		h.Flags = wire.FlagWhole
		for _, call := range []link.Call{compared, {Header: h}} {
			call.Into = make([]byte, wire.MaxData)
			b.want(wire.OK, b.call(&call))
			if call.Reply.Zero != 0b01 || call.Reply.Data != 0b10 || !bytes.Equal(call.Into[:call.N], want) {
				t.Errorf("with flags %d: %+v, and %d bytes", call.Flags, call.Reply, call.N)
			}
		}
	})
}

func TestAttachRefusesWithoutWriting(t *testing.T) {
	withMember(t, func(b *bench) {
		copyOf := func() *simdisk.Medium {
			m := simdisk.New(simdisk.Options{})
			m.Restore(b.medium.Snapshot())
			return m
		}
		foreign, damaged := simdisk.New(simdisk.Options{}), copyOf()
		foreign.Poke(bytes.Repeat([]byte("ext4"), 1<<19), 0)
		s, err := store.Open(damaged.Open(nil))
		b.want(wire.OK, err)
		b.want(wire.OK, s.PrepareState([]byte{1}, 0).Write())
		attach := func(pool string, m *simdisk.Medium) error {
			return b.node.Attach(pool, m.Open(func(op simdisk.Op, _, _ int64) error {
				if op != simdisk.OpRead && op != simdisk.OpSync {
					t.Errorf("%v on a refused disk", op)
				}
				return nil
			}))
		}
		b.want(wire.Refused, attach("vol", copyOf()))
		b.want(wire.Refused, attach("other", copyOf()))
		b.want(wire.Refused, attach("../vol", copyOf()))
		b.want(wire.Refused, b.node.Detach("vol", false))
		b.want(wire.OK, b.node.Detach("vol", true))
		if err := attach("vol", foreign); !errors.Is(err, ErrNoStore) {
			t.Errorf("a foreign disk: %v", err)
		}
		if err := attach("vol", damaged); !errors.Is(err, store.ErrDamaged) {
			t.Errorf("a bad state record: %v", err)
		}
	})
}

// FuzzRequests sends a joined member a series of requests. Each must be
// answered, and the node must still stop.
func FuzzRequests(f *testing.F) {
	var all []byte
	add := func(h wire.Header, data []byte) {
		var p [wire.HeaderLen]byte
		h.View = wire.ViewID{Epoch: 1, Seq: 2}
		h.Put(&p)
		one := append(append(p[:], byte(len(data))), data...)
		all = append(all, one...)
		f.Add(one)
	}
	for op := wire.OpRead; op <= wire.OpHole; op++ {
		add(wire.Header{Op: op, Count: uint64(op), Offset: 100, Length: 32}, make([]byte, 32))
	}
	add(wire.Header{Op: wire.OpHash, Length: 5000}, make([]byte, keyLen))
	view := testView(1, 2)
	for _, c := range []link.Call{
		{Header: wire.Header{Op: wire.OpProbe}, Body: &wire.Probe{Name: "vol"}},
		{Header: wire.Header{Op: wire.OpInstall}, Body: view},
		{Header: wire.Header{Op: wire.OpPoll}, Body: &wire.Poll{Settle: true}},
		{Header: wire.Header{Op: wire.OpGrow}, Body: &wire.Grow{Size: 2 * testSize}},
		{Header: wire.Header{Op: wire.OpMapGet}, Body: &wire.MapPage{Member: 2}},
		{Header: wire.Header{Op: wire.OpReach}, Body: &wire.Reach{Peers: 3}},
		{Header: wire.Header{Op: wire.OpJoinBegin}, Body: &wire.Join{Token: 1, Size: testSize, Untrusted: true}},
		{Header: wire.Header{Op: wire.OpMapAdd}, Body: &wire.MapPage{Bits: []byte{1, 0, 8}, Commit: true}},
		{Header: wire.Header{Op: wire.OpJoinEnd}, Body: &wire.Join{Size: testSize}},
		{Header: wire.Header{Op: wire.OpRelay}, Body: &wire.Relay{Data: []byte("x")}},
		{Header: wire.Header{Op: wire.OpCollect}},
		{Header: wire.Header{Op: wire.OpAnswer}, Body: &wire.Answer{Number: 1, Outcome: wire.Done}},
		{Header: wire.Header{Op: wire.OpRelease}, Body: &wire.Grant{}},
		{Header: wire.Header{Op: wire.OpDelete}, Body: &wire.Delete{}},
		{Header: wire.Header{Op: wire.OpCreate}, Body: &wire.Create{Shape: testShape}},
	} {
		add(c.Header, wire.Encode(c.Body))
	}
	f.Add(all)
	f.Fuzz(func(t *testing.T, script []byte) {
		withMember(t, func(b *bench) {
			into := make([]byte, wire.MaxData)
			for i := 0; i < 32 && len(script) > wire.HeaderLen; i++ {
				header, rest := bytes.Clone(script[:wire.HeaderLen]), script[wire.HeaderLen+1:]
				n := min(int(script[wire.HeaderLen]), len(rest))
				copy(header[8:], testStore[:])
				script = rest[n:]
				answered := false
				b.link.Submit(&rtrs.Request{Header: header, Data: rest[:n], Into: into, Done: func(reply []byte, _ int, err error, _ *sched.Batch) {
					if _, refusal := wire.ParseReply(reply); err != nil || errors.Is(refusal, wire.ErrMalformed) {
						t.Errorf("request %d: %v, %v", i, err, refusal)
					}
					answered = true
					b.mon.Broadcast()
				}}, nil)
				b.mon.Lock()
				if !b.mon.Within(time.Minute, func() bool { return answered }) {
					t.Errorf("request %d was not answered", i)
				}
				b.mon.Unlock()
			}
		})
	})
}

func TestAFailedFlushIsRememberedUntilTheStoreAttaches(t *testing.T) {
	withMember(t, func(b *bench) {
		b.want(wire.OK, b.node.Detach("vol", true))
		b.want(wire.WriteFailed, b.node.Attach("vol", b.medium.Open(func(op simdisk.Op, _, _ int64) error {
			if op == simdisk.OpRead {
				return nil
			}
			return errors.New("injected")
		})))
		b.want(wire.OK, b.node.Attach("vol", b.medium.Open(nil)))
		var report wire.Report
		if b.want(wire.OK, b.control(wire.OpProbe, 0, 0, &wire.Probe{Name: "vol"}, &report)); !report.State.Failed {
			t.Error("the failure is not on record")
		}
	})
}
