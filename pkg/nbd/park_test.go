package nbd

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// sendWrites stands in for the driver, which sends a header and then each segment by a call
// of its own. It goes on until the socket closes, and reports whether that cut a write short.
func sendWrites(fd int, segments []int) (cutShort bool) {
	length := 0
	for _, n := range segments {
		length += n
	}
	head := header{kind: nbdproto.CmdWrite, length: uint32(length)}.bytes()
	for {
		if err := sendAll(fd, head); err != nil {
			return false
		}
		for i, n := range segments {
			if err := sendAll(fd, pattern(byte(i+1), n)); err != nil {
				return true
			}
		}
	}
}

func sendAll(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.SendmsgN(fd, data, nil, nil, unix.MSG_NOSIGNAL)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

func discardAnswers(fd int) {
	buf := make([]byte, 4096)
	for {
		n, err := unix.Read(fd, buf)
		if !errors.Is(err, unix.EINTR) && n <= 0 {
			return
		}
	}
}

func TestParkingStopsTheDriverBetweenRequests(t *testing.T) {
	for name, segments := range map[string][]int{
		"a sector":            {512},
		"a page":              {4096},
		"an unaligned buffer": {3584, 512},
		"many pages":          slices.Repeat([]int{4096}, 256),
	} {
		t.Run(name, func(t *testing.T) {
			for range 5 {
				testParking(t, segments)
			}
		})
	}
}

func testParking(t *testing.T, segments []int) {
	var want []byte
	for i, n := range segments {
		want = append(want, pattern(byte(i+1), n)...)
	}
	r := newRig(t, Limits{}, ExportConfig{})
	r.disk.hold(func(request *testRequest) bool {
		if !bytes.Equal(request.Data, want) {
			t.Error("a write has reached the device with other data")
		}
		return false
	})
	sockets, err := newSockets(1)
	check(t, err)
	driver, err := unix.Dup(sockets[0].theirs)
	check(t, err)
	defer unix.Close(driver)
	g := newGeneration(r.export, sockets, new(lateResults))
	g.start()
	cutShort := make(chan bool, 1)
	answersEnded := make(chan struct{})
	go func() { cutShort <- sendWrites(driver, segments) }()
	go func() {
		discardAnswers(driver)
		close(answersEnded)
	}()
	eventually(t, "writes arrive", func() bool { return r.disk.count(OpWrite) > 2 })

	sockets[0].park()
	// On a busy machine the sender may pause for so long that it seems to have nothing to send.
	eventually(t, "the driver is stopped", func() bool {
		return g.awaitQuiet(patient(t).Done()) && queued(driver, unix.SIOCOUTQ) >= sendBuffer(t, driver)
	})
	g.end()
	if <-cutShort {
		t.Error("the socket was closed in the middle of a write")
	}
	<-answersEnded
	<-g.done
}

func sendBuffer(t *testing.T, fd int) int {
	size, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	check(t, err)
	return size
}
