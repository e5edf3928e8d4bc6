package ibverbs

// #include "shim.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

type sockaddr = C.struct_sockaddr_storage

func generic(a *sockaddr) *C.struct_sockaddr { return (*C.struct_sockaddr)(unsafe.Pointer(a)) }

func toSockaddr(a netip.AddrPort) (*sockaddr, error) {
	storage := unsafe.Pointer(new(sockaddr))
	ip := a.Addr().Unmap()
	switch {
	case ip.Is4():
		*(*unix.RawSockaddrInet4)(storage) = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: swap16(a.Port()), Addr: ip.As4()}
	case ip.Is6():
		scope, err := scopeOf(ip.Zone())
		if err != nil {
			return nil, err
		}
		*(*unix.RawSockaddrInet6)(storage) = unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: swap16(a.Port()), Addr: ip.As16(), Scope_id: scope}
	default:
		return nil, fmt.Errorf("%s is not an IP address", ip)
	}
	return (*sockaddr)(storage), nil
}

func scopeOf(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if n, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(n), nil
	}
	i, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, fmt.Errorf("zone %q: %w", zone, err)
	}
	return uint32(i.Index), nil
}

func fromSockaddr(storage *sockaddr) netip.AddrPort {
	if storage.ss_family == unix.AF_INET {
		a := (*unix.RawSockaddrInet4)(unsafe.Pointer(storage))
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), swap16(a.Port))
	}
	a := (*unix.RawSockaddrInet6)(unsafe.Pointer(storage))
	return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), swap16(a.Port))
}

// swap16 and swap32 convert between the host's and the network's byte order.
func swap16(v uint16) uint16 {
	var p [2]byte
	binary.BigEndian.PutUint16(p[:], v)
	return binary.NativeEndian.Uint16(p[:])
}

func swap32(v uint32) uint32 {
	var p [4]byte
	binary.BigEndian.PutUint32(p[:], v)
	return binary.NativeEndian.Uint32(p[:])
}
