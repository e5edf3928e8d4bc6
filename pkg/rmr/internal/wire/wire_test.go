package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var (
	members = Members{
		1: {ID{1}, "tcp://a:1234,rdma://b:1234", Mark{ViewID{3, 4}, 5}},
		3: {ID{15: 3}, "[::1]:7", Mark{ViewID{1 << 62, 1}, 1 << 40}},
	}
	view   = View{ViewID{7, 9}, 0xfeed, "compute", 64 << 40, 1, true, 0b101, 0b001, 0b100, members, SyncSettings{1 << 20, 4, true}, "", "", 0, 0, SnapshotLayout{}, Limits{}, 0, false, 0, Assignment{}, "", ""}
	shape  = Shape{"vol", ID{9}, 64 << 40, 128 << 10, 4096}
	state  = State{8, view, ID{2, 2}, true, true, false}
	health = Health{Mark{ViewID{7, 9}, 11}, 12, true, [5]int64{1, 2, 3, 4, 5}, 13, "no space", false, false, false, Sums{}}

	messages = []Message{
		&Probe{Name: "vol", Gateway: 5}, &Create{shape, ID{4}, Mark{ViewID{1, 2}, 3}}, &Delete{true}, &Grant{Gateway: 5, Takeover: true}, &view, &state, &health,
		&Report{1, 2, shape, ID{1}, state, 3, 4, true, true, true, true, "other", 6, health, "", false, false},
		&Join{5, 6, 1 << 30, true, Mark{ViewID{1, 2}, 3}, ""}, &MapPage{6, 2, 100, 7, []byte{1, 0, 8}, true},
		&Poll{5, 99, true, members}, &Grow{1 << 41, true},
		&Reach{0b11, true, 6, members, [5]string{2: "down"}, true}, &Command{[]byte("hello")},
	}
	header = Header{OpWrite, FlagFUA | FlagMend, 511, ID{1, 15: 2}, ViewID{7, 9}, 1 << 50, 64<<40 - 4096, 4096}
	reply  = Reply{true, true, 1 << 45, 0x80000001, 2}
)

func blank(m Message) Message { return reflect.New(reflect.TypeOf(m).Elem()).Interface().(Message) }

// nameOf returns the name under which a message is recorded.
func nameOf(m Message) string {
	if _, isHealth := m.(*Health); isHealth {
		return "Pulse"
	}
	return reflect.TypeOf(m).Elem().Name()
}

// readRecording reads lines of a name and hexadecimal digits. A released recording never changes.
func readRecording(t *testing.T, path string) map[string][]byte {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	recorded := map[string][]byte{}
	for line := range strings.Lines(string(text)) {
		name, digits, _ := strings.Cut(strings.TrimSpace(line), " ")
		recorded[name], err = hex.DecodeString(digits)
		if err != nil {
			t.Fatalf("%s: %s: %v", path, name, err)
		}
	}
	return recorded
}

func TestMessagesOfRelease1(t *testing.T) {
	var h [HeaderLen]byte
	header.Put(&h)
	now := map[string][]byte{"Header": h[:], "Reply": reply.Append(nil, nil), "Refusal": Reply{}.Append(nil, Refuse(NoSpace, "full"))}
	for _, m := range messages {
		now[nameOf(m)] = Encode(m)
	}
	recorded := readRecording(t, "testdata/v1.txt")
	for name, p := range recorded {
		if !bytes.HasPrefix(now[name], p) {
			t.Errorf("%s is now encoded as %x, not %x", name, now[name], p)
		}
	}
	for _, want := range messages {
		got := blank(want)
		if err := Decode(recorded[nameOf(want)], got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("decoded %+v, %v; want %+v", got, err, want)
		}
	}
	var gotHeader Header
	if err := gotHeader.Parse(recorded["Header"]); err != nil || gotHeader != header {
		t.Errorf("header: %+v, %v", gotHeader, err)
	}
	if got, err := ParseReply(recorded["Reply"]); err != nil || got != reply {
		t.Errorf("reply: %+v, %v", got, err)
	}
	if _, err := ParseReply(recorded["Refusal"]); CodeOf(err) != NoSpace || err.Error() != "full" {
		t.Errorf("refusal: %v", err)
	}
}

func TestShortMessagesAreRefusedAndLongerOnesTaken(t *testing.T) {
	for _, m := range messages {
		p := Encode(m)
		for n := range p {
			if err := Decode(p[:n], blank(m)); !errors.Is(err, ErrMalformed) {
				t.Errorf("%s cut to %d of %d bytes: %v", nameOf(m), n, len(p), err)
			}
		}
		if got := blank(m); Decode(append(p, 1, 2, 3), got) != nil || !reflect.DeepEqual(got, m) {
			t.Errorf("%s with more fields: %+v", nameOf(m), got)
		}
	}
}

func TestImpossibleViewsAreRefused(t *testing.T) {
	for name, change := range map[string]func(*View){
		"no complete member":   func(v *View) { v.Complete = 0 },
		"complete, not active": func(v *View) { v.Active = 0b100 },
		"active free id":       func(v *View) { v.Active |= 0b10 },
		"no W":                 func(v *View) { v.W = 0 },
		"W of five":            func(v *View) { v.W = 5 },
	} {
		v := view
		if change(&v); Decode(Encode(&v), new(View)) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestUnknownVersionsAreNamed(t *testing.T) {
	var p [HeaderLen]byte
	header.Put(&p)
	p[0] = 7
	if err := new(Header).Parse(p[:]); CodeOf(err) != Unsupported || !strings.Contains(err.Error(), "version 7, and this member speaks 1") {
		t.Errorf("request: %v", err)
	}
	r := reply.Append(nil, nil)
	r[0] = 7
	if _, err := ParseReply(r); CodeOf(err) != Unsupported || !strings.Contains(err.Error(), "version 7, and this end speaks 1") {
		t.Errorf("reply: %v", err)
	}
}

func TestTheLargestStateFitsASuperblock(t *testing.T) {
	const most, room = 1<<64 - 1, 3500
	s := state
	s.Promised, s.View.ID, s.View.Gateway, s.View.Host = most, ViewID{most, most}, most, strings.Repeat("h", 1000)
	for id := range Everyone.All() {
		s.View.Members[id] = Member{ID{1}, strings.Repeat("a", MaxAddr), Mark{ViewID{most, most}, most}}
	}
	s.View.GatewayNeeds, s.View.MemberNeeds, s.Replaced = Features(strings.Repeat("g", maxViewOptions/2)), Features(strings.Repeat("m", maxViewOptions/2)), true
	s.View.Alternates, s.View.Current, s.View.Witness, s.View.Attachment = Everyone, Everyone, MaxMembers, most
	s.View.Snapshots = SnapshotLayout{1 << 50, 1 << 50, true, true, Range{1 << 50, 1 << 50}, MaxGrain, most}
	s.View.Limits = Limits{1 << 40, 1 << 40}
	s.View.Properties = Properties(strings.Repeat("p", 200))
	s.View.Members[1].Addr = strings.Repeat("a", MaxAddr-200)
	for i := range MaxAssignees {
		s.View.Assignment.Hosts[i] = strings.Repeat("h", 200)
		s.View.Members[i+1].Addr = s.View.Members[i+1].Addr[200:]
	}
	if n := len(Encode(&s)); n > room {
		t.Errorf("%d bytes, and there is room for %d", n, room)
	}
}

func TestAnAssignmentTakesTheRoomThatAddressesLeave(t *testing.T) {
	v := view
	for id := range Everyone.All() {
		v.Members[id].Addr = strings.Repeat("a", MaxAddr-1)
	}
	v.Assignment.Hosts[0] = "four"
	if err := Decode(Encode(&v), new(View)); err != nil {
		t.Errorf("a view that just fits: %v", err)
	}
	v.Properties = "a=b\n"
	if v.CheckRoom() == nil || Decode(Encode(&v), new(View)) == nil {
		t.Error("a view that is too large is taken")
	}
}

func TestNames(t *testing.T) {
	for _, name := range []string{"vol", "VM-1_disk.0", "0", strings.Repeat("x", 64)} {
		if err := CheckName(name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", ".", "..", "../x", "a/b", "-x", ".x", "a b", "a\n", "a\x1b[2J", `a"`, "é", "a\x00", strings.Repeat("x", 65)} {
		if err := CheckName(name); err == nil || Printable(err.Error()) != err.Error() {
			t.Errorf("%q: %q", name, err)
		}
	}
	var got Health
	if err := Decode(Encode(&Health{Problem: "a\nb\x1b\xff"}), &got); err != nil || got.Problem != "a?b??" {
		t.Errorf("%q, %v", got.Problem, err)
	}
}

func FuzzDecode(f *testing.F) {
	messages := slices.Concat(messages, laterMessages(), release2Messages())
	for i, m := range messages {
		f.Add(uint8(i), Encode(m))
	}
	f.Add(uint8(0), reply.Append(make([]byte, 0, HeaderLen), nil)[:HeaderLen])
	f.Fuzz(func(t *testing.T, kind uint8, p []byte) {
		var h Header
		if h.Parse(p) == nil && (h.Offset < 0 || h.Offset+h.Length < 0 || h.Slot >= MaxSlots) {
			t.Fatalf("accepted %+v", h)
		}
		if r, err := ParseReply(p); err == nil && r.Length < 0 {
			t.Fatalf("accepted %+v", r)
		}
		m := blank(messages[int(kind)%len(messages)])
		if Decode(p, m) != nil {
			return
		}
		encoded, again := Encode(m), blank(m)
		if err := Decode(encoded, again); err != nil || !reflect.DeepEqual(again, m) || len(encoded) > len(p) {
			t.Fatalf("%+v came back as %+v, %v", m, again, err)
		}
	})
}
