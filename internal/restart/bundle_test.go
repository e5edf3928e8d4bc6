package restart

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFilesArriveInOrderAndOnce(t *testing.T) {
	sent := Bundle{Data: []byte("state")}
	for i := range filesPerMessage + 2 {
		f, err := memoryFile([]byte(strconv.Itoa(i)))
		check(t, err)
		sent.Files = append(sent.Files, f)
	}
	carrier, err := pack(sent)
	check(t, err)
	sent.Close()
	kept, err := unix.Dup(int(carrier.Fd())) // as systemd does
	check(t, err)

	got, err := unpack(carrier)
	check(t, err)
	defer got.Close()
	if string(got.Data) != "state" || len(got.Files) != len(sent.Files) {
		t.Fatalf("got %q and %d files", got.Data, len(got.Files))
	}
	for i, f := range got.Files {
		text, err := io.ReadAll(io.NewSectionReader(f, 0, 10))
		if err != nil || string(text) != strconv.Itoa(i) {
			t.Fatalf("file %d holds %q, %v", i, text, err)
		}
	}
	again, err := unpack(os.NewFile(uintptr(kept), "kept"))
	if err != nil || again.Data != nil || again.Files != nil {
		t.Errorf("a second successor got %+v, %v", again, err)
	}
}

func TestFilesCloseWhenSystemdDropsTheCarrier(t *testing.T) {
	path := filepath.Join(t.TempDir(), "n")
	t.Setenv("NOTIFY_SOCKET", path)
	manager, err := net.ListenPacket("unixgram", path)
	check(t, err)
	defer manager.Close()
	client, server, err := os.Pipe()
	check(t, err)
	defer client.Close()
	check(t, Store(Bundle{Files: []*os.File{server}}))
	server.Close()

	buf := make([]byte, 100)
	check(t, client.SetDeadline(time.Now().Add(10*time.Millisecond)))
	if _, err := client.Read(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("while the file is stored: %v", err)
	}
	for _, want := range []string{"FDSTOREREMOVE=1\n", "FDSTORE=1\n"} {
		n, _, err := manager.ReadFrom(buf) // This drops the message's files.
		if err != nil || !strings.HasPrefix(string(buf[:n]), want) {
			t.Fatalf("systemd heard %q, %v", buf[:n], err)
		}
	}
	check(t, client.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := client.Read(buf); !errors.Is(err, io.EOF) {
		t.Errorf("after the drop: %v", err)
	}
}
