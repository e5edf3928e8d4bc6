//go:build guest

package guest

// One kernel cannot have two devices of one pool. So the guest is one host, with the packaged
// unit, and its peer is a gateway with a socket, which nbd-client attaches. The pool goes back
// and forth between them, so the unit is seen both to give way and to take over.

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	standbyUnit = "rmr-standby@vol.service"
	dbUnit      = "db.service"
	peerDevice  = "/dev/nbd8"
	peerMount   = "/mnt/peer"
	// failoverTimeout is longer than the default, because the CPU is emulated.
	failoverTimeout = 10 * time.Second
)

// The packet filter tells the two gateways apart by their groups.
const (
	hostGroup = "daemon"
	peerGroup = "bin"
)

// committer adds rows to the database in $1, and lists in $2 those that were committed. It outlives errors.
const committer = `#!/bin/sh
while sleep 0.2; do
	read -r row </proc/sys/kernel/random/uuid
	sqlite3 -bail -cmd ".timeout 60000" "$1/db" "PRAGMA synchronous = EXTRA; INSERT INTO log VALUES ('$row')" && echo "$row" >>"$2"
done`

// side is one of the two hosts.
type side interface {
	signal(*testing.T, syscall.Signal)
	group() string
	// ledger is the file that lists the rows which it has committed.
	ledger() string
	// takeOver returns once it has mounted the pool and started to commit. It says where.
	takeOver(*testing.T) (mountPoint string)
	// giveWay returns once it stands by again.
	giveWay(*testing.T)
}

type unitSide struct{}

func (unitSide) group() string  { return hostGroup }
func (unitSide) ledger() string { return "/run/ledger.host" }

func (unitSide) signal(t *testing.T, s syscall.Signal) {
	sh(t, "systemctl kill --kill-whom main --signal %d %s", s, standbyUnit)
}

func (unitSide) takeOver(t *testing.T) string {
	eventually(t, "the service runs", func() bool { return property(t, dbUnit, "ActiveState") == "active" })
	sh(t, "findmnt --source %s --mountpoint %s", poolDevice, mountPoint)
	return mountPoint
}

func (unitSide) giveWay(t *testing.T) {
	eventually(t, "the unit stands by", func() bool { return strings.Contains(property(t, standbyUnit, "StatusText"), "standing by") })
	equal(t, "the unit's state", property(t, standbyUnit, "ActiveState"), "activating")
	equal(t, "the service's process", property(t, dbUnit, "MainPID"), "0")
	equal(t, "mounts and devices", sh(t, "findmnt --mountpoint %s || :; grep -s rmr: /sys/block/nbd*/backend || :", mountPoint), "")
	refused(t, "standing by", "rmr-nbd status vol --local")
	awaitHealthy(t)
}

type peerSide struct {
	dir       string
	gateway   *process
	committer *process
}

func (*peerSide) group() string  { return peerGroup }
func (*peerSide) ledger() string { return "/run/ledger.peer" }

func (p *peerSide) signal(t *testing.T, s syscall.Signal) { must(t, p.gateway.cmd.Process.Signal(s)) }

func (p *peerSide) start(t *testing.T) {
	p.gateway = start(t, filepath.Join(p.dir, "peer.log"),
		elsewhere("setpriv --regid "+peerGroup+" --clear-groups rmr-nbd serve vol --standby --device none --log-format text")...)
}

// await waits for words in the peer's own status.
func (p *peerSide) await(t *testing.T, words string) {
	eventually(t, "the peer shows "+words, func() bool {
		p.gateway.mustRun(t)
		out, _ := try(t, "RMR_RUN_DIR=%s rmr-nbd status vol --local --json", peerRunDir)
		return strings.Contains(out, words)
	})
}

func (p *peerSide) attach(t *testing.T) {
	p.await(t, `"served_here": true`)
	sh(t, "nbd-client -unix %s/vol.sock %s -N vol -timeout 600", peerRunDir, peerDevice)
}

func (p *peerSide) takeOver(t *testing.T) string {
	p.attach(t)
	sh(t, "mount %s %s", peerDevice, peerMount)
	p.committer = start(t, filepath.Join(p.dir, "committer.log"), "/usr/local/bin/committer", peerMount, p.ledger())
	return peerMount
}

func (p *peerSide) giveWay(t *testing.T) {
	eventually(t, "the peer's gateway ends", func() bool { return !p.gateway.running() })
	p.committer.kill(t)
	p.detach(t)
	p.start(t)
	p.await(t, `"standby": true`)
}

func (*peerSide) detach(t *testing.T) {
	eventually(t, "the peer has dropped its device", func() bool {
		_, status := try(t, "umount %s || :; nbd-client -d %s || :; [ ! -e /sys/block/%s/pid ]", peerMount, peerDevice, filepath.Base(peerDevice))
		return status == 0
	})
}

func committed(t *testing.T, s side) []string { return strings.Fields(read(t, s.ledger())) }

func awaitCommits(t *testing.T, s side) {
	before := len(committed(t, s))
	eventually(t, "rows are committed", func() bool { return len(committed(t, s)) >= before+3 })
}

func expectRows(t *testing.T, folder string, sides ...side) {
	var want []string
	for _, s := range sides {
		want = append(want, committed(t, s)...)
	}
	got := strings.Fields(sh(t, "sqlite3 -bail -cmd '.timeout 60000' %s/db 'PRAGMA integrity_check; SELECT * FROM log'", folder))
	equal(t, "integrity", got[0], "ok")
	lost := slices.DeleteFunc(want, func(row string) bool { return slices.Contains(got, row) })
	equal(t, "committed rows that are lost", len(lost), 0)
}

// A fault strikes the holder, and lasts until heal.
type fault func(t *testing.T, s side) (heal func())

func killGateway(t *testing.T, s side) func() {
	s.signal(t, syscall.SIGKILL)
	return func() {}
}

func freezeGateway(t *testing.T, s side) func() {
	s.signal(t, syscall.SIGSTOP)
	return func() { s.signal(t, syscall.SIGCONT) }
}

func isolateGateway(t *testing.T, s side) func() {
	sh(t, "nft 'table inet cut { chain out { type filter hook output priority 0; meta skgid %s drop; }; }'", s.group())
	return func() { sh(t, "nft delete table inet cut") }
}

func failOver(t *testing.T, strike fault, from, to side) {
	heal := strike(t, from)
	folder := to.takeOver(t)
	awaitCommits(t, to)
	acknowledged := len(committed(t, from))
	heal()
	from.giveWay(t)
	equal(t, "rows that the old holder has committed", len(committed(t, from)), acknowledged)
	expectRows(t, folder, from, to)
}

// setUpFailover leaves the peer with the pool, and the unit standing by as the manual has it.
func setUpFailover(t *testing.T) *peerSide {
	c := newWitnessedCluster(t)
	host, peer := unitSide{}, &peerSide{dir: c.dir}
	script := filepath.Join(c.dir, "committer")
	must(t, os.WriteFile(script, []byte(committer), 0o600))
	sh(t, `cd ../../packaging/systemd
		cp rmr-standby@.service rmr-scrub@.service /run/systemd/system
		install -D -t /usr/lib/rmr detach-at-shutdown drop-device
		install -D -m 644 udev.rules /run/udev/rules.d/69-rmr.rules
		udevadm control --reload
		ln -sf "$(command -v rmr-nbd)" /usr/bin
		install %s /usr/local/bin/committer
		mkdir -p /etc/rmr %s /run/systemd/system/%s.d
		touch %s %s
		printf 'io-timeout = "%s"\n[pool.vol]\nmember = ["%s", "%s"]\ndevice = "auto"\n' >/etc/rmr/nbd.toml
		cd /run/systemd/system
		printf '[Service]\nGroup=%s\nWatchdogSec=0\n' >%[3]s.d/test.conf
		printf '[Service]\nExecStart=/usr/local/bin/committer %[10]s %[4]s\n' >%[11]s`,
		script, peerMount, standbyUnit, host.ledger(), peer.ledger(), failoverTimeout, c.members[1], c.members[3], hostGroup, mountPoint, dbUnit)
	peer.start(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the peer:\n%s", peer.gateway.tail(t))
		}
		peer.gateway.kill(t)
	})
	peer.attach(t)
	sh(t, "mkfs.ext4 -q %s; mount %[1]s %s; sqlite3 %[2]s/db 'CREATE TABLE log (row TEXT)'", peerDevice, peerMount)
	peer.detach(t)
	peer.takeOver(t)
	awaitCommits(t, peer)
	sh(t, "%s", shellBlocks(t, "failover.md", "A mount and a service")[0])
	host.giveWay(t)
	return peer
}

// TestGuestUnitsFailOver needs systemd as PID 1.
func TestGuestUnitsFailOver(t *testing.T) {
	logJournalOnFailure(t)
	host, peer := unitSide{}, setUpFailover(t)
	for _, f := range []struct {
		name   string
		strike fault
	}{{"kill", killGateway}, {"freeze", freezeGateway}, {"partition", isolateGateway}} {
		step(t, f.name+" of the peer", func(t *testing.T) { failOver(t, f.strike, peer, host) })
		step(t, f.name+" of the unit", func(t *testing.T) { failOver(t, f.strike, host, peer) })
	}
	step(t, "the partition comes and goes", func(t *testing.T) {
		epoch := func() string { return strings.Split(poolStatus(t).View, ".")[0] }
		before := epoch()
		for _, length := range []time.Duration{failoverTimeout * 3 / 2, time.Second, failoverTimeout * 3 / 2} {
			heal := isolateGateway(t, host)
			time.Sleep(length)
			heal()
			host.giveWay(t)
			awaitCommits(t, peer)
		}
		equal(t, "epoch", epoch(), before)
	})
	step(t, "only the holder scrubs", func(t *testing.T) {
		const scrub = "systemctl start rmr-scrub@vol; journalctl --sync; journalctl -u rmr-scrub@vol | grep -c 'no difference' || :"
		equal(t, "scrubs by the standby", sh(t, scrub), "0")
		failOver(t, killGateway, peer, host)
		equal(t, "scrubs by the holder", sh(t, scrub), "1")
	})
	step(t, "a planned move", func(t *testing.T) {
		sh(t, "dmesg --clear")
		failOver(t, func(t *testing.T, _ side) func() {
			sh(t, "systemctl stop %s", standbyUnit)
			noKernelErrors(t)
			return func() { sh(t, "systemctl start --no-block %s", standbyUnit) }
		}, host, peer)
	})
	sh(t, "systemctl stop %s", standbyUnit)
	peer.committer.kill(t)
	peer.detach(t)
}
