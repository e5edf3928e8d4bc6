package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// The guest's first Soft-RoCE path, as scripts/fabric makes it.
const serverIP, clientIP = "10.0.0.1", "10.0.0.2"

// inGuest keeps the set-up below, which overwrites /dev/vda to /dev/vdf, away from real hosts.
func inGuest() bool {
	_, err := os.Stat("/run/guest/config")
	return err == nil
}

func rdma(b *bench) {
	if inGuest() {
		rdmaInGuest(b)
		return
	}
	limit := 15*time.Minute + time.Duration(b.rounds)*4*(b.time+10*time.Second)
	b.runInGuest("rdma", limit, "-d", "6", "-m", "nbd,raid1,nvmet-rdma,nvme-rdma")
	if b.rows == nil {
		againstPerftest(b)
	}
}

// runInGuest runs a section with the same options in a guest, and prints its tables.
func (b *bench) runInGuest(section string, limit time.Duration, guestFlags ...string) {
	self, err := os.Executable()
	host := b.host("")
	host.Must(err)
	args := slices.Concat(guestFlags, []string{
		"-w", host.Dir, "-t", fmt.Sprint(int(limit.Seconds())), self,
		"-bin", b.bin, "-rounds", fmt.Sprint(b.rounds), "-time", b.time.String(), "-size", fmt.Sprint(b.size),
		"-gateway", strings.Join(b.gatewayFlags, " "), "-stord", strings.Join(b.stordFlags, " "), fmt.Sprint("-v=", b.verbose),
	})
	if b.rows != nil {
		args = append(args, "-rows", strings.Join(b.rows, ","))
	}
	_, tables, _ := strings.Cut(b.script("guest", append(args, section)...), "\n|")
	fmt.Print("\n|", tables)
}

// script runs one of the repository's scripts, which bound their own time.
func (b *bench) script(name string, args ...string) string {
	cmd := exec.Command(name, args...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Dir = filepath.Dir(filepath.Dir(cmd.Path))
	out, err := cmd.Output()
	if err != nil {
		b.Fatalf("scripts/%s: %v\n%s", name, err, out)
	}
	return string(out)
}

func againstPerftest(b *bench) {
	const target = 0.8
	out := b.script("guest-test", "-bench", "AgainstPerftest", "./pkg/rtrs")
	figure := func(unit string) (x float64) {
		if _, err := fmt.Sscan(regexp.MustCompile(`[\d.]+ `+unit).FindString(out), &x); err != nil {
			b.Fatalf("no %s in:\n%s", unit, out)
		}
		return x
	}
	ours, theirs := figure("rtrs-MiB/s"), figure("ib_write_bw-MiB/s")
	grid{
		{"pkg/rtrs alone at 64 KiB, MiB/s", "ib_write_bw", "ratio", "target"},
		{fmt.Sprint(ours), fmt.Sprint(theirs), ratio(ours / theirs), atLeast(ours/theirs, target)},
	}.print()
}

func rdmaInGuest(b *bench) {
	b.size = min(b.size/8, 64<<20)
	b.host("/run").Run("fabric", "up")
	prepare := func(s *system) *system {
		b.Logf("%s is set up; filling it", s.name)
		// Little is in flight, or an emulated CPU would run into the kernel's time-outs.
		s.host.Run(s.fioCommand(job("write", "128k", 2, "--end_fsync=1"))...)
		return s
	}
	peer, ours := prepare(b.raid()), prepare(b.nbdDevice())
	rows := b.chosen(write32, read32)
	for i := range rows {
		rows[i].target = 1
	}
	all := b.compare(rows, ours, peer)
	all.printRatios(rows, peer, ours, peer)
	g := grid{{"workload", "rmr, p99 latency", "md RAID1"}}
	for _, r := range rows {
		g.add(r.title, micros(all.of(r, ours).p99), micros(all.of(r, peer).p99))
	}
	g.print()
	fmt.Printf("\nEach has three virtual disks, of which %s are used. The CPU is emulated: only the ratios mean anything.\n", mebibytes(b.size))
}

func (b *bench) deviceClient(path string) []string {
	return []string{"--name=client", "--ioengine=libaio", "--direct=1", "--filename=" + path, fmt.Sprint("--size=", b.size)}
}

// rdmaMembers starts three members on the guest's first disks.
func (b *bench) rdmaMembers(host *rig.Rig) (members []*rig.Stord) {
	for i, disk := range []string{"/dev/vda", "/dev/vdb", "/dev/vdc"} {
		m := host.NewStord(append(b.flagsOf(i+1), "--insecure")...)
		m.Listen = []string{"rdma://" + serverIP + ":0"}
		m.Do("store", "add", "vol", disk, "--assume-zero")
		m.Start()
		m.Listen[0] = strings.Replace(m.Listen[0], "://", "://"+clientIP+"@", 1)
		members = append(members, m)
	}
	return members
}

func (b *bench) nbdDevice() *system {
	host := b.host("/run")
	pool := host.Create("vol", b.size, b.rdmaMembers(host)).Serve(append([]string{"--device", "auto", "--io-timeout", "30s"}, b.gatewayFlags...)...)
	s := b.served("rmr", pool)
	s.clients = b.deviceClient("/dev/rmr/vol")
	return s
}

// raid has a write-intent bitmap, as the pool has.
func (b *bench) raid() *system {
	const setUp = `
		mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
		cd /sys/kernel/config/nvmet
		mkdir ports/1
		echo rdma >ports/1/addr_trtype; echo ipv4 >ports/1/addr_adrfam; echo $1 >ports/1/addr_traddr; echo 4420 >ports/1/addr_trsvcid
		for disk in vdd vde vdf; do
			mkdir subsystems/$disk subsystems/$disk/namespaces/1
			echo 1 >subsystems/$disk/attr_allow_any_host
			echo /dev/$disk >subsystems/$disk/namespaces/1/device_path
			echo 1 >subsystems/$disk/namespaces/1/enable
			ln -s $PWD/subsystems/$disk ports/1/subsystems/
			nvme connect -t rdma -a $1 -w $2 -s 4420 -n $disk
		done
		until [ -b /dev/nvme0n1 ] && [ -b /dev/nvme1n1 ] && [ -b /dev/nvme2n1 ]; do sleep 0.1; done
		mdadm --create /dev/md0 --run --level=1 --raid-devices=3 --bitmap=internal --assume-clean /dev/nvme[012]n1`
	host := b.host("/run")
	host.Run("sh", "-ec", setUp, "sh", serverIP, clientIP)
	return &system{name: "md RAID1", host: host, clients: b.deviceClient("/dev/md0")}
}
