// Package systemd makes a process a good service: it reports to systemd, and
// guards the process against a shortage of memory. Outside a unit the reports
// do nothing. It knows nothing of what the service does.
package systemd

import (
	"context"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const statusInterval = time.Second

// Ready says that start-up is over.
func Ready() { notify(daemon.SdNotifyReady) }

// Stopping says that an orderly stop has begun.
func Stopping() { notify(daemon.SdNotifyStopping) }

// Status sets the line that systemctl status shows.
func Status(line string) {
	notify("STATUS=" + strings.Join(strings.Fields(strings.ToValidUTF8(line, "?")), " "))
}

// Supervise keeps the status line fresh and feeds the watchdog until ctx ends.
// It feeds it only after status has returned, so a daemon that is deadlocked
// is restarted; status must therefore never wait for a disk or the network.
func Supervise(ctx context.Context, status func() string) {
	interval := statusInterval
	watchdog, _ := daemon.SdWatchdogEnabled(false)
	if watchdog > 0 {
		interval = max(min(interval, watchdog/3), time.Millisecond)
	}
	tick := time.NewTicker(interval)
	defer tick.Stop()
	last := ""
	for {
		if line := status(); line != last {
			Status(line)
			last = line
		}
		if watchdog > 0 {
			notify(daemon.SdNotifyWatchdog)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

// notify drops errors: systemd acts on silence by itself.
func notify(state string) { _, _ = daemon.SdNotify(false, state) }
