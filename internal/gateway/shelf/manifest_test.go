package shelf

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
)

// recorded is of version 1, which every later release must read.
const recorded = `{"version":1,"listeners":[{"network":"unix","address":"/run/rmr/vol.sock","file":{"device":25,"inode":7}}],
"pools":[{"name":"vol","id":"000102030405060708090a0b0c0d0e0f","gateways":[18446744073709551615],
"connections":[{"state":"AQ=="},{"snapshot":"s","created":"2026-01-02T03:04:05.000000006Z","state":"Ag=="}]}]}`

func TestRecordedManifest(t *testing.T) {
	m, err := parseManifest([]byte(recorded), 3)
	if err != nil {
		t.Fatal(err)
	}
	l, p := m.Listeners[0], m.Pools[0]
	if l != (listenerEntry{"unix", "/run/rmr/vol.sock", listen.FileID{Device: 25, Inode: 7}}) {
		t.Errorf("listener %+v", l)
	}
	if p.Name != "vol" || p.ID[15] != 15 || p.Gateways[0] != 1<<64-1 {
		t.Errorf("pool %+v", p)
	}
	if c := p.Conns[1]; c.Snapshot != "s" || c.Created.Nanosecond() != 6 || string(c.State) != "\x02" {
		t.Errorf("connection %+v", c)
	}
}

func TestBadManifests(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{recorded, "3 sockets are described, and 0"},
		{recorded[:50], "malformed"},
		{`{"version":2,"pools":7}`, "version 2"},
		{`{}`, "version 0"},
		{`{"version":1,"pools":[{"name":"a"}]}`, "which gateway"},
		{`{"version":1,"pools":[{"name":"a","gateways":[0]}]}`, "which gateway"},
		{`{"version":1,"pools":[{"name":"a","gateways":[1]},{"name":"a","gateways":[1]}]}`, "twice"},
	} {
		if err := new(Shelf).Unpack([]byte(c.text), nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v; want %q", c.text, err, c.want)
		}
	}
}

func TestListenerWhoseFileWasReplacedIsDropped(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	a := listen.Addr{Network: "unix", Address: filepath.Join(t.TempDir(), "s")}
	l, err := a.Listen(false)
	must(err)
	var first, second Shelf
	must(first.PutListener(a, l))
	data, files, err := first.Pack()
	must(err)
	rival, err := a.Listen(true)
	must(err)
	defer rival.Close()

	must(second.Unpack(data, files))
	if second.HasListener(a) {
		t.Error("nobody can reach the listener that was kept")
	}
	_, err = os.Stat(a.Address)
	must(err)
}

func FuzzUnpack(f *testing.F) {
	f.Add([]byte(recorded), uint8(3))
	f.Add([]byte(`{"version":1}`), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, count uint8) {
		files := make([]*os.File, count%8)
		for i := range files {
			files[i], _ = os.Open(os.DevNull)
			defer files[i].Close()
		}
		var s Shelf
		if err := s.Unpack(data, files); err != nil {
			return
		}
		s.Close()
		for i, file := range files {
			if _, err := file.Stat(); err == nil {
				t.Fatalf("file %d is left open by %q", i, data)
			}
		}
	})
}
