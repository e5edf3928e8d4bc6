//go:build integration

package e2e

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func TestPoolsComeAndGoOnHangup(t *testing.T) {
	const size = 4 * mib
	h := parallel(t)
	members := h.Stords(2)
	stays, comes := h.Create("stays", size, members), h.Create("comes", size, members)
	top := fmt.Sprintf("member = [%q]\n", members[0].Addr())
	write := func(text string) { h.Must(os.WriteFile(h.Path("nbd.toml"), []byte(text), 0o600)) }
	hangUp := func(p *rig.Process, text, answer string) {
		t.Helper()
		write(text)
		before := len(p.Log())
		p.Signal(syscall.SIGHUP)
		p.AwaitAfter(before, answer)
	}
	write(top + "[pool.stays]")
	gateway := h.Start("rmr-nbd", "serve")
	stays.Gateway, comes.Gateway = gateway, gateway
	gateway.Await("serving NBD")
	steady, passing := newImage(stays, size), newImage(comes, size)
	load := startLoad(steady, size)

	hangUp(gateway, top+"[pool.stays]\n[pool.comes]", `"pool":"comes".*serving NBD`)
	passing.write(0, mib)
	load.advance()

	hangUp(gateway, top+"[pool.stays]\nno-such-key = true", `nothing was changed: .*line 3`)
	hangUp(gateway, "", `nothing was changed: .*is empty`)
	hangUp(gateway, top+"[pool.other]\nlisten = ['tcp://0.0.0.0:0']", `nothing was changed: .*beyond loopback`)
	passing.check()

	hangUp(gateway, top+"[pool.stays]\nread-only = true", `(?s)keeps its old settings.*"removed":\["comes"\]`)
	load.advance()
	comes.Serve()
	passing.check()
	hangUp(comes.Gateway, top+"[pool.stays]", "SIGHUP changes nothing")
	passing.check()
	load.stop()

	hangUp(gateway, top, `"removed":\["stays"\]`)
	hangUp(gateway, top+"[pool.stays]", "serving NBD")
	steady.check()
	gateway.Stop()
}
