//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	vmManual = "../../docs/virtual-machines.md"
	// QEMU runs as this user and group.
	qemuUser  = 65534
	qemuGroup = "4242"
)

// manualBlock returns the first block of code in the manual that has this language and contains word.
func manualBlock(h *rig.Rig, language, word string) string {
	h.T.Helper()
	text, err := os.ReadFile(vmManual)
	h.Must(err)
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		if strings.Contains(block[1], word) {
			return block[1]
		}
	}
	h.T.Fatalf("%s has no %s with %q", vmManual, language, word)
	return ""
}

func TestTheManualsDiskFitsLibvirtsSchema(t *testing.T) {
	h := parallel(t)
	validate := func(status int, pattern, disk string) {
		t.Helper()
		domain := "<domain type='kvm'><name>vm</name><memory>1024</memory><os><type>hvm</type></os><devices>" + disk + "</devices></domain>"
		h.Must(os.WriteFile(h.Path("domain.xml"), []byte(domain), 0o600))
		h.Expect(status, pattern, "xmllint", "--noout", "--nonet", "--relaxng", "/usr/share/libvirt/schemas/domain.rng", "domain.xml")
	}
	disk := manualBlock(h, "xml", "<disk")
	validate(0, "validates", disk)
	validate(3, "fails to validate", strings.Replace(disk, "socket=", "path=", 1))
}

// qemu is a process whose guest is testdata/disk_checker.s.
type qemu struct {
	host     *rig.Rig
	name     string
	process  *rig.Process
	monitor  net.Conn
	messages *json.Decoder
}

// startQEMU gives QEMU the disk that the manual does, and no privilege but the socket's group.
func startQEMU(h *rig.Rig, name string, p *rig.Pool, more ...string) *qemu {
	h.T.Helper()
	argv := []string{
		"setpriv", fmt.Sprint("--reuid=", qemuUser), "--regid=" + qemuGroup, "--clear-groups", "--pdeathsig=keep",
		"qemu-system-x86_64", "-accel", "tcg", "-machine", "pc,smm=off", "-m", "16", "-nodefaults", "-display", "none",
		"-debugcon", "file:" + name + ".out", "-qmp", "unix:" + name + ".qmp,server=on,wait=off",
	}
	example := manualBlock(h, "sh", "-blockdev")
	for _, option := range regexp.MustCompile(`(-blockdev|-device) (\S+)`).FindAllStringSubmatch(example, -1) {
		argv = append(argv, option[1], strings.Replace(option[2], "/run/rmr/vol.sock", p.Socket(), 1))
	}
	m := &qemu{host: h, name: name, process: h.Start(append(argv, more...)...)}
	var err error
	h.Eventually("QEMU listens", func() bool {
		m.monitor, err = net.Dial("unix", h.Path(name+".qmp"))
		return err == nil || !m.process.Running()
	})
	h.Must(err)
	h.T.Cleanup(func() { m.monitor.Close() })
	m.messages = json.NewDecoder(m.monitor)
	m.execute("qmp_capabilities", "{}")
	return m
}

// execute runs a command of QMP, and returns the status in its answer.
func (m *qemu) execute(command, arguments string) (status string) {
	m.host.T.Helper()
	m.host.Must(m.monitor.SetDeadline(time.Now().Add(rig.Patience)))
	_, err := fmt.Fprintf(m.monitor, `{"execute": %q, "arguments": %s}`, command, arguments)
	m.host.Must(err)
	for {
		var message struct {
			Return *struct{ Status string }
			Error  *struct{ Desc string }
		}
		m.host.Must(m.messages.Decode(&message))
		if message.Error != nil {
			m.host.T.Fatalf("%s: %s: %s", m.name, command, message.Error.Desc)
		}
		if message.Return != nil {
			return message.Return.Status
		}
	}
}

// report is what the guest has said in this process.
func (m *qemu) report() string {
	text, err := os.ReadFile(m.host.Path(m.name + ".out"))
	m.host.Must(err)
	return string(text)
}

func (m *qemu) checkReport() {
	m.host.T.Helper()
	if complaint := strings.Trim(m.report(), "."); complaint != "" {
		m.host.T.Fatalf("%s: the guest says %q", m.name, complaint)
	}
}

// advance waits until the guest has checked and rewritten every block.
func (m *qemu) advance() {
	m.host.T.Helper()
	goal := len(m.report()) + 2
	m.host.Eventually("the guest has gone round its disk", func() bool {
		m.checkReport()
		return len(m.report()) >= goal
	})
}

func (m *qemu) migrateTo(name string, p *rig.Pool) *qemu {
	m.host.T.Helper()
	address := "unix:" + name + ".migration"
	next := startQEMU(m.host, name, p, "-incoming", address)
	m.advance() // The new process has opened the disk, and has read from it.
	m.execute("migrate", fmt.Sprintf(`{"uri": %q}`, address))
	m.host.Eventually("the migration is complete", func() bool {
		status := m.execute("query-migrate", "{}")
		if status == "failed" {
			m.host.T.Fatalf("%s: the migration has failed", m.name)
		}
		return status == "completed"
	})
	next.advance()
	m.checkReport()
	m.process.Stop()
	next.advance()
	return next
}

func bootSector(h *rig.Rig) []byte {
	source, err := filepath.Abs("testdata/disk_checker.s")
	h.Must(err)
	h.Run("as", "--32", "-o", "boot.o", source)
	h.Run("objcopy", "-O", "binary", "-j", ".text", "boot.o", "boot")
	sector, err := os.ReadFile(h.Path("boot"))
	h.Must(err)
	return sector
}

func TestQEMULiveMigration(t *testing.T) {
	h := parallel(t)
	flags := []string{"--socket-group", qemuGroup, "--io-timeout", "1m"}
	a, im := serveThree(h, 8*mib, append(flags, "--migratable")...)
	b := joinAsMigratable(t, a, flags...)
	im.put(bootSector(h), 0)
	machines := newHost(t)
	h.Must(os.Chown(machines.Dir, qemuUser, -1))

	vm := startQEMU(machines, "first", a)
	vm.advance()
	vm = vm.migrateTo("there", b)
	vm = vm.migrateTo("back", a)
	a.Gateway.Await(handedOver)
	b.Gateway.Await(handedOver)
	t.Logf("hand-overs: %d there, %d back", a.Gateway.Count(handedOver), b.Gateway.Count(handedOver))

	vm.execute("stop", "{}")
	vm.checkReport()
	im.data = readAll(a)
	checkNoResync(a, a, b)
	im.checkCopies()

	// The guest does notice a write that is lost.
	im.put(make([]byte, mib), 4*kib)
	vm.execute("cont", "{}")
	h.Eventually("the guest has found the damage", func() bool { return strings.HasSuffix(vm.report(), "X") })
}
