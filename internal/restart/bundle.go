// Package restart carries open files, and some bytes that describe them, from a process
// to its successor: through systemd's descriptor store, or across an exec. It knows
// nothing of what the files are.
//
// The files travel as messages that wait in a Unix socket, the carrier, and only the
// carrier is stored or inherited. Reading a message takes its files out. So a bundle
// arrives at most once, and if the successor then crashes, nobody keeps its files open.
package restart

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// MaxData is the most bytes in a bundle.
	MaxData = 1 << 30
	// filesPerMessage is Linux's SCM_MAX_FD.
	filesPerMessage = 253
)

// Bundle is what a process leaves to its successor.
type Bundle struct {
	Data  []byte
	Files []*os.File
}

// Close closes the files.
func (b Bundle) Close() {
	for _, f := range b.Files {
		f.Close()
	}
}

// pack returns a carrier with duplicates of the files. The first file in it holds the data.
func pack(b Bundle) (carrier *os.File, err error) {
	data, err := memoryFile(b.Data)
	if err != nil {
		return nil, err
	}
	defer data.Close()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("make a socket pair: %w", err)
	}
	defer unix.Close(ends[0])
	carrier = os.NewFile(uintptr(ends[1]), "carrier")
	for files := range slices.Chunk(append([]*os.File{data}, b.Files...), filesPerMessage) {
		err := unix.Sendmsg(ends[0], []byte{0}, rights(files...), nil, unix.MSG_DONTWAIT)
		runtime.KeepAlive(files)
		if err != nil {
			carrier.Close()
			return nil, fmt.Errorf("send %d descriptors: %w", len(b.Files), err)
		}
	}
	return carrier, nil
}

func memoryFile(data []byte) (*os.File, error) {
	if len(data) > MaxData {
		return nil, fmt.Errorf("the state has %d bytes, and the limit is %d", len(data), MaxData)
	}
	fd, err := unix.MemfdCreate("state", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a file in memory: %w", err)
	}
	f := os.NewFile(uintptr(fd), "state")
	if _, err := f.Write(data); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// rights returns the control message that sends the files.
func rights(files ...*os.File) []byte {
	fds := make([]int, len(files))
	for i, f := range files {
		fds[i] = int(f.Fd())
	}
	return unix.UnixRights(fds...)
}

// unpack empties a carrier, and closes it. One that was empty gives an empty bundle.
func unpack(carrier *os.File) (Bundle, error) {
	defer carrier.Close()
	var all Bundle
	for {
		files, err := receive(carrier)
		all.Files = append(all.Files, files...)
		if err != nil {
			all.Close()
			return Bundle{}, err
		}
		if len(files) == 0 {
			break
		}
	}
	if len(all.Files) == 0 {
		return Bundle{}, nil
	}
	defer all.Files[0].Close()
	data, err := io.ReadAll(io.NewSectionReader(all.Files[0], 0, MaxData))
	if err != nil {
		all.Close()
		return Bundle{}, err
	}
	return Bundle{Data: data, Files: all.Files[1:]}, nil
}

// receive returns the files of the next message, even with an error, and none at the end.
func receive(carrier *os.File) ([]*os.File, error) {
	space := make([]byte, unix.CmsgSpace(4*filesPerMessage))
	_, n, flags, _, err := unix.Recvmsg(int(carrier.Fd()), make([]byte, 1), space, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("receive descriptors: %w", err)
	}
	messages, err := unix.ParseSocketControlMessage(space[:n])
	if err != nil {
		return nil, err
	}
	var files []*os.File
	for _, m := range messages {
		fds, _ := unix.ParseUnixRights(&m) // A message of another kind has no files.
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "inherited"))
		}
	}
	if flags&unix.MSG_CTRUNC != 0 {
		return files, errors.New("some descriptors did not arrive; raise the limit on open files")
	}
	return files, nil
}
