package device

import (
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestIdentifier(t *testing.T) {
	id := rmr.ID{0xab, 15: 1}
	text := Identifier("a.b-c", id)
	if want := "rmr:a.b-c:ab000000000000000000000000000001"; text != want {
		t.Errorf("the identifier is %s; devices of earlier versions have %s", text, want)
	}
	if d, ok := identify(nbd.KernelDevice{ID: text}); !ok || d.Pool != "a.b-c" || d.PoolID != id {
		t.Errorf("%s is read as %+v, %v", text, d, ok)
	}
	for _, foreign := range []string{"", "vol:" + id.String(), "rmr:vol", "rmr:vol:zz", "rmr:../x:" + id.String()} {
		if d, ok := identify(nbd.KernelDevice{ID: foreign}); ok {
			t.Errorf("%q is taken for %+v", foreign, d)
		}
	}
}

func TestSnapshotIdentifier(t *testing.T) {
	id := SnapshotID{Pool: "a.b", PoolID: rmr.ID{0xab}, Name: "c-d", Created: time.Unix(1, 2)}
	text := id.Identifier()
	if want := "rmr-snapshot:a.b@c-d:ab000000000000000000000000000000:1000000002"; text != want {
		t.Errorf("the identifier is %s; the udev rules and attached devices have %s", text, want)
	}
	if s, ok := identifySnapshot(nbd.KernelDevice{ID: text}); !ok || s.Identifier() != text || s.LinkPath() != "/dev/rmr/a.b@c-d" {
		t.Errorf("%s is read as %+v, %v", text, s, ok)
	}
	if d, ok := identify(nbd.KernelDevice{ID: text}); ok {
		t.Errorf("%s is taken for the device of pool %s", text, d.Pool)
	}
	for _, foreign := range []string{
		Identifier("a.b", id.PoolID), text + ":1", text + "x", strings.Replace(text, "c-d", "../d", 1), strings.Replace(text, "@c-d", "", 1),
	} {
		if s, ok := identifySnapshot(nbd.KernelDevice{ID: foreign}); ok {
			t.Errorf("%q is taken for %+v", foreign, s)
		}
	}
}
