package rtrs

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/tcp"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const release2Recording = "testdata/wire-release2.txt"

func TestHandshakeOfRelease2(t *testing.T) {
	old := goldenMessages()
	join := old["join"].(*joinMsg)
	join.spare = true
	welcome := old["welcome"].(*welcomeMsg)
	welcome.takesSpares = true
	for name, want := range map[string]message{
		"spare-join":     join,
		"spares-welcome": welcome,
		"spare-refusal":  &refusalMsg{code: refuseSpare, text: "no room"},
		"key-refusal":    &refusalMsg{code: refuseAuth, value: knowsReadOnlyKeys, text: "no such key"},
	} {
		wire := recorded(t, release2Recording, name)
		if now := tcp.WrapMsg(encodeMsg(want)); !bytes.Equal(now, wire) {
			t.Errorf("not as recorded: %s %x", name, now)
			continue
		}
		p, err := tcp.UnwrapMsg(bytes.NewReader(wire))
		must(t, err)
		got := blank(want)
		must(t, decodeMsg(p, got))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: read %+v, want %+v", name, got, want)
		}
	}
}

func TestWakeOfRelease2(t *testing.T) {
	now := transport.AppendFrame(nil, &transport.Frame{Kind: transport.KindPong, Seq: wakeSeq})
	if !bytes.Equal(now, recorded(t, release2Recording, "wake")) {
		t.Errorf("not as recorded: wake %x", now)
	}
}
