package nbd

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/mdlayher/genetlink"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// From linux/nbd-netlink.h.
const (
	nlConnect     = 1
	nlDisconnect  = 2
	nlReconfigure = 3

	attrIndex       = 1
	attrSize        = 2
	attrBlockSize   = 3
	attrTimeout     = 4
	attrServerFlags = 5
	attrSockets     = 7
	attrDeadTimeout = 8
	attrBackend     = 10

	attrSocketItem = 1
	attrSocketFD   = 1
)

var (
	// ErrNoDriver means that the kernel's nbd module is not loaded.
	ErrNoDriver = errors.New("the kernel's nbd driver is not loaded; run `modprobe nbd` as root")

	errNoRights = fmt.Errorf("%w: NBD devices need CAP_SYS_ADMIN; run as root", fs.ErrPermission)
)

// anyIndex asks for the first device that is free.
const anyIndex = -1

// driver talks to the kernel's nbd driver.
type driver struct {
	conn   *genetlink.Conn
	family genetlink.Family
}

func openDriver() (*driver, error) {
	conn, err := genetlink.Dial(nil)
	if err != nil {
		return nil, fmt.Errorf("open generic netlink: %w; allow AF_NETLINK for this process", err)
	}
	family, err := findFamily(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &driver{conn, family}, nil
}

// findFamily fails unless the driver is there, and this process may use it.
func findFamily(conn *genetlink.Conn) (genetlink.Family, error) {
	family, err := conn.GetFamily("nbd")
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return family, ErrNoDriver
	case err != nil:
		return family, fmt.Errorf("look for the nbd driver: %w", err)
	case !isAdmin():
		return family, errNoRights
	}
	return family, nil
}

// isAdmin says yes if it cannot tell; the kernel has the last word.
func isAdmin() bool {
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	return err != nil || caps[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

func (d *driver) close() { d.conn.Close() }

// settings are what to tell the driver about a device. Zero fields are left out.
type settings struct {
	size           int64
	blockSize      int
	flags          uint16
	timeout, grace time.Duration
	sockets        []*socket
}

func (s settings) encode(index int, id string) ([]byte, error) {
	attrs := netlink.NewAttributeEncoder()
	if index != anyIndex {
		attrs.Uint32(attrIndex, uint32(index))
	}
	if id != "" {
		attrs.String(attrBackend, id)
	}
	number := func(attr uint16, v int64) {
		if v != 0 {
			attrs.Uint64(attr, uint64(v))
		}
	}
	seconds := func(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
	number(attrSize, s.size)
	number(attrBlockSize, int64(s.blockSize))
	number(attrServerFlags, int64(s.flags))
	number(attrTimeout, seconds(s.timeout))
	number(attrDeadTimeout, seconds(s.grace))
	if len(s.sockets) > 0 {
		attrs.Nested(attrSockets, func(list *netlink.AttributeEncoder) error {
			for _, sock := range s.sockets {
				list.Nested(attrSocketItem, func(item *netlink.AttributeEncoder) error {
					item.Uint32(attrSocketFD, uint32(sock.theirs))
					return nil
				})
			}
			return nil
		})
	}
	return attrs.Encode()
}

func (d *driver) call(command uint8, flags netlink.HeaderFlags, index int, id string, s settings) ([]genetlink.Message, error) {
	data, err := s.encode(index, id)
	if err != nil {
		return nil, err
	}
	message := genetlink.Message{Header: genetlink.Header{Command: command, Version: d.family.Version}, Data: data}
	replies, err := d.conn.Execute(message, d.family.ID, netlink.Request|flags)
	if errors.Is(err, unix.EPERM) {
		err = errNoRights
	}
	return replies, err
}

// connect sets up a device and returns its index.
func (d *driver) connect(index int, id string, s settings) (int, error) {
	replies, err := d.call(nlConnect, 0, index, id, s)
	if err != nil {
		return 0, err
	}
	for _, reply := range replies {
		attrs, err := netlink.NewAttributeDecoder(reply.Data)
		if err != nil {
			return 0, err
		}
		for attrs.Next() {
			if attrs.Type() == attrIndex {
				return int(attrs.Uint32()), attrs.Err()
			}
		}
	}
	return 0, errors.New("the driver's answer names no device")
}

func (d *driver) reconfigure(dev KernelDevice, s settings) error {
	_, err := d.call(nlReconfigure, netlink.Acknowledge, dev.Index, dev.ID, s)
	return err
}

func (d *driver) disconnect(index int) error {
	_, err := d.call(nlDisconnect, netlink.Acknowledge, index, "", settings{})
	return err
}
