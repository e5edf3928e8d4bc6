package nbd

import (
	"errors"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

func TestReserve(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	first := r.open()
	if _, err := r.export.Reserve("too early"); !errors.Is(err, ErrInUse) {
		t.Fatalf("reserved an export that has a client: %v", err)
	}
	first.Close()
	var release func()
	eventually(t, "the client has left", func() bool {
		release, _ = r.export.Reserve("it is being restored")
		return release != nil
	})

	p := dial(t, r.addr)
	if why := p.ask(nbdproto.OptGo, infoData("disk"), nbdproto.RepPolicy)[0]; !strings.Contains(why, "it is being restored") {
		t.Errorf("the client was told %q", why)
	}
	old := dial(t, r.addr)
	old.put(optionBytes(nbdproto.OptExportName, []byte("disk")))
	old.expectClosed()

	release()
	releaseNext, err := r.export.Reserve("it is being rolled back")
	check(t, err)
	release() // This must not end the next reservation.
	if _, err := r.export.Reserve("twice"); !errors.Is(err, ErrInUse) {
		t.Fatalf("reserved twice: %v", err)
	}
	releaseNext()
	p.enter("disk").roundTrip(0, 512, 1)
}

func TestNamedOnlyExportsLeaveTheDefaultAlone(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	r.add(ExportConfig{Name: "disk@mon", Size: 512, NamedOnly: true, ReadOnly: true})
	dial(t, r.addr).enter("").roundTrip(4096, 512, 1)
	check(t, r.export.Remove(patient(t)))
	dial(t, r.addr).ask(nbdproto.OptGo, infoData(""), nbdproto.RepUnknown)
	dial(t, r.addr).enter("disk@mon")
}
