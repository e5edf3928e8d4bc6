package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

const coresClients = 8

// cores shows what would limit one pool on a large host. A goroutine or a lock that takes one
// part in N of a daemon's CPU time keeps that daemon from using more than N CPUs.
func cores(b *bench) {
	serial := grid{{"workload", "connections", "gateway: busiest goroutine", "under the pool's lock", "member: busiest goroutine"}}
	var waits []string
	for _, r := range b.chosen(write32, read32, writeLarge) {
		for _, connections := range []string{"1", "default"} {
			gatewayDir, memberDir := b.profilePool(r, connections)
			gateway := b.readSamples(gatewayDir)
			member := b.readSamples(memberDir)
			serial.add(r.title, connections, gateway.busiestGoroutine(), percent(gateway.shareUnderPoolLock()), member.busiestGoroutine())
			if r.name == write32.name && connections == "default" {
				waits = []string{b.topWaits("gateway", gatewayDir), b.topWaits("member", memberDir)}
			}
		}
	}
	serial.print()
	fmt.Printf("\n%d clients load one pool with a key, on a disk. The figures are shares of a daemon's CPU samples.\n", coresClients)
	fmt.Print(strings.Join(waits, ""))
}

// profilePool runs one workload, and returns the folders with the profiles of the gateway and of a member.
func (b *bench) profilePool(r row, connections string) (gatewayDir, memberDir string) {
	host := b.host(b.realDisk()).WithEnv("GOMAXPROCS=16")
	key := newKey(host)
	gatewayDir = host.Path("gateway")
	memberDir = host.Path("member")
	host.Must(os.Mkdir(gatewayDir, 0o700))
	host.Must(os.Mkdir(memberDir, 0o700))

	// Other daemons fill the pool, so that the profiles hold only the workload.
	filled := b.newPool(r.name, host, setup{size: b.size, stord: key, client: key}).fill()
	filled.stop()
	pool := filled.pool
	pool.Members[0].Flags = append(pool.Members[0].Flags, "--profiles", memberDir)
	for _, m := range pool.Members {
		m.Start()
	}
	flags := append(slices.Clone(key), "--profiles", gatewayDir)
	if connections != "default" {
		flags = append(flags, "--connections", connections)
	}
	s := b.served(r.name, pool.Serve(flags...))
	s.clients = slices.Repeat(s.clients, coresClients)
	s.run(b.timed(r.job))
	s.stop()
	return gatewayDir, memberDir
}

// topWaits lists where a daemon's goroutines have waited longest during small writes.
func (b *bench) topWaits(daemon, dir string) string {
	var text strings.Builder
	for _, profile := range []string{"mutex", "block"} {
		top := b.host(dir).Run("go", "tool", "pprof", "-top", "-nodecount=4", "-show=rmr-nbd/rmr",
			`-hide=sched\.`, dir+"/"+profile+".prof")
		_, entries, _ := strings.Cut(top, "Showing nodes")
		entries = strings.ReplaceAll(entries, "github.com/rmr-nbd/rmr/", "")
		fmt.Fprintf(&text, "\nThe %s's %s profile, with nodes%s", daemon, profile, entries)
	}
	return text.String()
}
