package ibverbs

// #cgo LDFLAGS: -ldl
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Supported says whether the program was built with cgo, which RDMA needs.
const Supported = true

var loader struct {
	sync.Mutex
	done bool
}

// Load loads rdma-core, or says how to get it. [Resolve] and [Listen] call it.
// After a failure the next call tries again.
func Load() error {
	loader.Lock()
	defer loader.Unlock()
	if loader.done {
		return nil
	}
	if err := load("libibverbs.so.1", "librdmacm.so.1"); err != nil {
		return err
	}
	loader.done = true
	return nil
}

func load(verbs, rdmacm string) error {
	v := C.CString(verbs)
	defer C.free(unsafe.Pointer(v))
	r := C.CString(rdmacm)
	defer C.free(unsafe.Pointer(r))
	var why [512]C.char
	if rc := C.rv_load(v, r, &why[0], C.size_t(len(why))); rc != 0 {
		return fmt.Errorf("RDMA needs rdma-core: %s; install libibverbs1, librdmacm1 and ibverbs-providers "+
			"(on Fedora, libibverbs and librdmacm), or use tcp://", C.GoString(&why[0]))
	}
	return nil
}

// failed describes a call that has failed, which may have left errno at zero.
func failed(what string, errno error) error {
	if errno == nil {
		errno = unix.EIO
	}
	return fmt.Errorf("%s: %w", what, errno)
}

// check is for the verbs that return an error number. Some providers negate it.
func check(what string, rc C.int) error {
	if rc == 0 {
		return nil
	}
	return failed(what, unix.Errno(max(rc, -rc)))
}

// failedToLock is failed for a call that would have locked size more bytes.
func failedToLock(what string, size int, errno error) error {
	if !errors.Is(errno, unix.ENOMEM) && !errors.Is(errno, unix.EPERM) {
		return failed(what, errno)
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return failed(what, errno)
	}
	// NICs lock their queues too, which Registered does not see.
	const queues = 64 << 20
	need := Registered() + int64(size)
	if limit.Cur >= uint64(need+queues) {
		return failed(what, errno)
	}
	return &MemlockError{Need: max(need, int64(limit.Cur)+1), Limit: int64(limit.Cur)}
}
