package wire

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
)

// futureField is an optional field with tag 99, which no release knows.
const futureField = "\x63\x03abc"

// laterMessages have what release 1 does not know.
func laterMessages() []Message {
	v, s, p := view, state, health
	v.GatewayNeeds, v.MemberNeeds, v.Unknown = "time-travel", "sums,wings", futureField
	v.Alternates = 0b100
	v.Current = 0b110
	v.Assignment = Assignment{[MaxAssignees]string{"a", "", "c"}, true, "c"}
	v.Properties = "a=b\nc=d=e\n"
	p.Sums = Sums{true, true, 1 << 40, 5, 3, 2, [MaxListedBad]int64{4096, 1 << 45}}
	s.View, s.Replaced = v, true
	p.Broken, p.SlowPunch, p.SlowZero = true, true, true
	return []Message{
		&v, &s, &p, &Report{MinVersion: 2, MaxVersion: 2, Shape: shape, State: s, Health: p, Can: MemberFeatures},
		&Upgrade{true}, &RoomQuery{"vol", 4096}, &Room{1, 2, true, 3, 512, 4096}, &Ranges{2, []Range{{0, 4096}, {1 << 40, 512}}, 7},
		&ListQuery{"vol"}, &ListPage{NodeInfo{"2.0", "rack-1", 256, 4, 3, 2, 1, "slow"}, []ListedStore{{"a", ID{1}, ID{2}, 5}, {Name: "b"}}, true},
	}
}

func TestOptionalFieldsComeBack(t *testing.T) {
	for _, want := range laterMessages() {
		got := blank(want)
		if err := Decode(Encode(want), got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("decoded %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestOptionalFieldsFollowThoseOfRelease1(t *testing.T) {
	for i, old := range []Message{&view, &state, &health} {
		if !bytes.HasPrefix(Encode(laterMessages()[i]), Encode(old)) {
			t.Errorf("release 1 cannot read a %s with options", nameOf(old))
		}
	}
}

func TestAViewKeepsUnknownFieldsAndOtherMessagesSkipThem(t *testing.T) {
	extended := func(m Message) []byte { return append(append(Encode(m), optionsMark), futureField...) }
	var stored, loaded State
	if err := errors.Join(Decode(extended(&view), &stored.View), Decode(Encode(&stored), &loaded)); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(Encode(&loaded.View), extended(&view)) {
		t.Errorf("the view came out of a state record as %+v", loaded.View)
	}
	var got Health
	if err := Decode(extended(&health), &got); err != nil || got != health {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestAViewThatCannotBeStoredWholeIsRefused(t *testing.T) {
	long := view
	long.Unknown = strings.Repeat(futureField, maxViewOptions/len(futureField)+1)
	cut := Encode(laterMessages()[0])
	for name, p := range map[string][]byte{"too long": Encode(&long), "cut short": cut[:len(cut)-1]} {
		if err := Decode(p, new(View)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestFeatures(t *testing.T) {
	have := Features("a,bc")
	if got := have.Lacks("bc,b,d"); got != "b,d" {
		t.Errorf("lacks %q", got)
	}
	if !have.Has("") || !have.Has("bc,a") || have.Has("c") || Features("").Has("a") {
		t.Error("Has is wrong")
	}
	if got := have.With("bc,d"); got != "a,bc,d" {
		t.Errorf("the union is %q", got)
	}
}

func TestAWitnessIsAMemberThatIsNotActive(t *testing.T) {
	v := view
	v.Active, v.Disabled = One(1), 0
	for witness, valid := range map[int]bool{1: false, 3: true, 4: false} {
		v.Witness, v.WitnessOut, v.Attachment = witness, true, 1<<63
		var got View
		err := Decode(Encode(&v), &got)
		if valid != (err == nil) || valid && got != v {
			t.Errorf("witness %d: %v, %+v", witness, err, got)
		}
	}
}
