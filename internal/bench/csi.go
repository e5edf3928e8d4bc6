package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
	"github.com/rmr-nbd/rmr/internal/rig/csirig"
)

const (
	csiVolumes    = 100
	csiBatch      = 25
	csiVolumeSize = 16 << 20
	// csiMostGrowth is how much longer than the first batch the last may take, for noise.
	csiMostGrowth = 1.5
	csiMostMemory = 256 << 20
	csiMostShare  = 5.0 // per cent of a core
)

func csi(b *bench) {
	if inGuest() {
		csiInGuest(b)
		return
	}
	b.runInGuest("csi", 30*time.Minute, "-m", "nbd,ext4")

	csiOnHost(b)
}

// csiOnHost measures what needs no device: the controller, and a gateway, which does nearly all of a plugin's work at rest.
func csiOnHost(b *bench) {
	s, _ := b.crowd(csiVolumes)
	share := b.restingShares(s.daemons[:1])[0]

	host := b.host(b.tmpfs)
	cluster := csirig.NewCluster(host, b.members(host))
	var batches []time.Duration
	for first := 0; first < csiVolumes; first += csiBatch {
		batches = append(batches, elapsed(func() {
			for i := range csiBatch {
				cluster.Create(fmt.Sprint("vol", first+i), csiVolumeSize, csirig.FileSystem("ext4"))
			}
		}))
	}

	g := grid{{"on this host, without emulation or devices", "measured", "target"}}
	g.add(fmt.Sprintf("share of a core at rest, of a gateway of %d pools", csiVolumes), fmt.Sprintf("%.1f%%", share), restVerdict(share))
	g.add(fmt.Sprintf("creating the first %d volumes", csiBatch), millis(batches[0]), "")
	g.add(fmt.Sprintf("creating the last %d", csiBatch), millis(batches[len(batches)-1]), "")
	fmt.Println()
	g.print()
}

func restVerdict(share float64) string {
	return verdict(fmt.Sprintf("under %g%%", csiMostShare), share < csiMostShare)
}

func csiInGuest(b *bench) {
	// The plugin starts its own program for each unstaging, which is slow from the host's files.
	host := b.host("/run")
	host.Run("cp", filepath.Join(b.bin, "rmr-csi"), filepath.Join(b.bin, "rmr-stord"), filepath.Join(b.bin, "rmr-nbd"), host.Dir)
	host = host.With(host.Dir)
	host.Run("rmr-nbd", "keygen", "key")
	key := []string{"--key-file", host.Path("key")}
	cluster := csirig.NewCluster(host, b.members(host, key...), key...)
	node := cluster.NewNode(host, "a")
	// Polling a hundred pools nearly saturates the guest, whose members would then be dropped as silent.
	// Polls are as frequent with this time-out as with the default.
	node.Flags = append([]string{"--io-timeout", "1m"}, b.gatewayFlags...)
	node.Start()

	var attached []csirig.Attachment
	var totals []time.Duration
	g := grid{{"volumes", "create", "publish to the node", "format and stage", "in all", "plugin's peak memory"}}
	for len(attached) < csiVolumes {
		var create, publish, stage time.Duration
		for range csiBatch {
			var v csirig.Volume
			var a csirig.Attachment
			create += elapsed(func() { v = cluster.Create(fmt.Sprint("vol", len(attached)), csiVolumeSize, csirig.FileSystem("ext4")) })
			publish += elapsed(func() { a = node.Attach(v) })
			stage += elapsed(func() { host.Must(a.Stage()) })
			attached = append(attached, a)
		}
		total := create + publish + stage
		totals = append(totals, total)
		g.add(fmt.Sprintf("%d to %d", len(attached)-csiBatch+1, len(attached)),
			millis(create), millis(publish), millis(stage), millis(total), mebibytes(node.PeakMemory()))
	}
	g.print()

	// ext4 writes its journal's last commit, and the members clear their marks.
	time.Sleep(2 * b.time)
	share := b.restingShares([]*rig.Process{node.Process})[0]
	memory := node.PeakMemory()
	growth := float64(totals[len(totals)-1]) / float64(totals[0])
	node.Stop()
	resume := elapsed(func() {
		node.Start()
		for _, a := range attached {
			host.Must(a.Stage())
		}
	})
	for _, a := range attached {
		host.Must(a.Unstage())
	}

	g = grid{{fmt.Sprintf("with %d volumes", csiVolumes), "measured", "target"}}
	g.add("the last batch's time against the first's", ratio(growth), verdict(fmt.Sprintf("under %g×", csiMostGrowth), growth < csiMostGrowth))
	g.add("plugin's peak memory", mebibytes(memory), verdict("under "+mebibytes(csiMostMemory), memory < csiMostMemory))
	g.add("plugin's share of a core at rest", fmt.Sprintf("%.1f%%", share), restVerdict(share))
	g.add("a new plugin has read from every volume after", millis(resume), "")
	fmt.Println()
	g.print()
	fmt.Println("\nThe guest is emulated, so its times and its shares of a core are many times those of a real host.")
}
