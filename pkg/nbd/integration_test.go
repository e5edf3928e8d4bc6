//go:build integration

package nbd

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

func (r *rig) uri(name string) string { return "nbd+unix:///" + name + "?socket=" + r.addr.String() }

// sparseImage has data in its second MiB and near its end.
func sparseImage(t *testing.T) (path string, data []byte) {
	path, data = filepath.Join(t.TempDir(), "image"), make([]byte, rigSize)
	random := rand.NewChaCha8([32]byte{})
	_, _ = random.Read(data[mib : 2*mib])
	_, _ = random.Read(data[rigSize-5000:])
	check(t, os.WriteFile(path, data, 0o600))
	return path, data
}

func (r *rig) expectData(want []byte) {
	r.t.Helper()
	if !bytes.Equal(r.disk.bytesAt(0, len(want)), want) {
		r.t.Error("the device holds other data than the image")
	}
}

func TestNBDInfo(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{BlockSize: 4096})
	contains(t, run(t, "nbdinfo", r.uri("")), "newstyle-fixed", `export="disk"`, "export-size: 4194304", "base:allocation",
		"is_read_only: false", "can_df: true", "can_fast_zero: true", "can_flush: true", "can_fua: true",
		"can_multi_conn: true", "can_trim: true", "can_zero: true", "can_cache: false",
		"block_size_minimum: 4096", "block_size_preferred: 4096", "block_size_maximum: 33554432")

	r.open().roundTrip(mib, 8192, 1)
	got := strings.Join(strings.Fields(run(t, "nbdinfo", "--map", r.uri("disk"))), " ")
	if want := "0 1048576 3 hole,zero 1048576 8192 0 data 1056768 3137536 3 hole,zero"; got != want {
		t.Errorf("map %q, want %q", got, want)
	}

	r.add(ExportConfig{Name: "archive", Size: mib, ReadOnly: true})
	contains(t, run(t, "nbdinfo", "--list", r.uri("")), `export="disk"`, `export="archive"`, "is_read_only: true")
	if n := r.log.count(""); n != 0 {
		t.Errorf("well-behaved clients were logged: %q", r.log.lines)
	}
	runRefused(t, "nbdinfo", r.uri("nowhere"))
	runRefused(t, "qemu-io", "-f", "raw", "-c", "write 0 4k", r.uri("archive"))
}

func TestNBDCopy(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	r.open().roundTrip(0, rigSize, 0xff)
	image, data := sparseImage(t)
	run(t, "nbdcopy", "--connections=4", "--threads=4", "--flush", image, r.uri("disk"))
	r.expectData(data)
	if r.disk.count(OpZero) == 0 || r.disk.count(OpFlush) == 0 {
		t.Error("no zero or no flush arrived")
	}
	run(t, "nbdcopy", "nbd://"+r.listen("tcp", nil).String(), image+".back")
	run(t, "cmp", image, image+".back")
}

func TestQEMU(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	r.open().roundTrip(0, rigSize, 0xff)
	image, data := sparseImage(t)
	run(t, "qemu-img", "convert", "-n", "-W", "-f", "raw", "-O", "raw", image, r.uri("disk"))
	r.expectData(data)
	run(t, "qemu-img", "compare", "-f", "raw", "-F", "raw", image, r.uri("disk"))

	args := []string{"-f", "raw", "-d", "unmap", r.uri("disk")}
	for _, command := range []string{
		"write -f -P 7 1 3M", "read -P 7 1 3M", "write -z 4k 4k", "write -z -u -n 8k 4k", "discard 64k 64k", "flush",
		"read -P 0 4k 8k", "read -P 0 64k 64k", "read -P 7 128k 1",
	} {
		args = append(args, "-c", command)
	}
	run(t, "qemu-io", args...)
	runRefused(t, "qemu-io", "-f", "raw", "-c", "read -P 8 1M 4k", r.uri("disk"))
	runRefused(t, "qemu-img", "compare", "-f", "raw", "-F", "raw", image, r.uri("disk"))
}

func TestFio(t *testing.T) {
	r := newRig(t, Limits{}, ExportConfig{})
	run(t, "fio", "--name=verify", "--ioengine=nbd", "--uri="+r.uri("disk"), "--rw=randwrite", "--bsrange=512-64k",
		"--iodepth=32", "--size=4M", "--verify=crc32c", "--verify_state_save=0")
	if r.disk.count(OpWrite) == 0 || r.disk.count(OpRead) == 0 {
		t.Error("fio wrote or read nothing")
	}
}

func TestTLSWithRealClients(t *testing.T) {
	r, certs := newRig(t, Limits{}, ExportConfig{}), newCerts(t)
	addr := r.listen("tcp", certs.load(t, "server")).(*net.TCPAddr)
	image, data := sparseImage(t)
	uri := fmt.Sprintf("nbds://%s/disk?tls-certificates=%s", addr, certs)
	compare := []string{"compare", "--object", "tls-creds-x509,id=tls,endpoint=client,dir=" + string(certs), "--image-opts",
		"driver=file,filename=" + image, fmt.Sprintf("driver=nbd,host=127.0.0.1,port=%d,export=disk,tls-creds=tls", addr.Port)}

	contains(t, run(t, "nbdinfo", uri), "with TLS")
	run(t, "nbdcopy", image, uri)
	r.expectData(data)
	run(t, "qemu-img", compare...)
	if n := r.log.count(""); n != 0 {
		t.Errorf("well-behaved clients were logged: %q", r.log.lines)
	}

	runRefused(t, "nbdinfo", "nbd://"+addr.String())
	contains(t, runRefused(t, "qemu-img", "info", "nbd://"+addr.String()), "TLS")
	check(t, os.Remove(certs.path("client-cert")))
	check(t, os.Remove(certs.path("client-key")))
	runRefused(t, "nbdinfo", uri)
	runRefused(t, "qemu-img", compare...)
	eventually(t, "both are logged", func() bool { return r.log.count("TLS failed") == 2 })
}

// slowZeroer is a device on which zeroing is no faster than writing.
type slowZeroer struct{ *memory }

func (d slowZeroer) Submit(r *testRequest, b *sched.Batch) {
	if r.FastZero {
		r.Complete(fmt.Errorf("member 2: %w", syscall.ENOTSUP), b)
		return
	}
	d.memory.Submit(r, b)
}

// qemu-io's -n sets FAST_ZERO, and reports a refusal where it would otherwise write zeros itself.
func TestQEMUSeesFastZeroRefused(t *testing.T) {
	r := newEmptyRig(t, Limits{})
	r.disk = newMemory(rigSize)
	_, err := AddExport(r.server, ExportConfig{Name: "disk", Size: rigSize}, slowZeroer{r.disk})
	check(t, err)
	r.open().roundTrip(0, 4096, 7)
	contains(t, runRefused(t, "qemu-io", "-f", "raw", "-c", "write -z -n 0 4k", r.uri("disk")), "Operation not supported")
	r.expectData(pattern(7, 4096))
	run(t, "qemu-io", "-f", "raw", "-c", "write -z 0 4k", r.uri("disk"))
	r.expectData(make([]byte, 4096))
}
