//go:build kubernetes

package kubernetes

import (
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

func TestClusterKeepsTheKey(t *testing.T) {
	c := newCluster(t)
	c.addStorageHosts(2)
	c.install()
	key := c.get("secret/rmr-key", "{.data.key}")
	c.install("logLevel=debug")
	c.Run("helm", "uninstall", "rmr")
	c.install()
	if now := c.get("secret/rmr-key", "{.data.key}"); key == "" || now != key {
		t.Errorf("the key has changed from %q to %q", key, now)
	}
}

func TestClusterRefusesValuesThatWouldStopTheStorage(t *testing.T) {
	c := newCluster(t)
	c.addStorageHosts(2)
	c.install()
	c.Expect(1, "the data is in /var/lib/rmr", installCommand("storage.dir=/srv/rmr")...)
	c.install("storage.dir=/var/lib/rmr/")

	c.create(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {rmr-nbd.io/storage: "true"}},
  status: {addresses: [{type: InternalIP, address: "fd00::9"}]}}`, strings.Repeat("n", 65))
	c.Expect(1, "too long for a zone", installCommand()...)
	c.Expect(0, `The storage nodes are 10.0.0.1:1234 10.0.0.2:1234 \[fd00::9\]:1234`, installCommand("zone=none")...)
}

// servePool serves a pool that needs two of its three members, whose ids follow the hosts' order.
func (c *cluster) servePool(hosts []*standIn) *rig.Pool {
	flags := append(c.nodeFlags(hosts[0]), "--member", hosts[1].ip, "--member", hosts[2].ip)
	return c.Create("vol", 8*mib, nil, append(flags, "--min-copies", "2")...).Serve(flags...)
}

// leaveBehind writes what a member that is away cannot fetch until the resync is resumed.
func (c *cluster) leaveBehind(pool *rig.Pool) {
	c.Run("rmr-nbd", "sync", "pause", "vol")
	c.Must(pool.Connect().WriteFUA(make([]byte, mib), 0))
}

func TestClusterUpdatesOneStorageNodeAtATime(t *testing.T) {
	c := newCluster(t)
	hosts := c.addStorageHosts(3)
	c.install("zone=none")
	pods := map[string]*standInPod{}
	for _, host := range hosts {
		pods[host.name] = host.run("storage")
	}
	pool := c.servePool(hosts)
	stopping := func() []string {
		return strings.Fields(c.get("pods -l app.kubernetes.io/component=storage", "{.items[?(@.metadata.deletionTimestamp)].spec.nodeName}"))
	}

	c.install("zone=none", "logLevel=debug")
	for range hosts {
		c.eventually("a pod is to stop", func() bool { return len(stopping()) > 0 })
		old := pods[stopping()[0]]
		old.startPreStop().Expect(0, "is safe to stop")
		old.remove()
		c.leaveBehind(pool)
		successor := old.host.start("storage")
		pool.AwaitMember(slices.Index(hosts, old.host)+1, "syncing")
		if successor.probe() {
			t.Fatal("a pod is ready while its member is syncing")
		}
		c.await("daemonset/rmr-storage", "{.status.currentNumberScheduled} {.status.numberReady}", "3 2")
		if others := stopping(); len(others) > 0 {
			t.Fatalf("%q is to stop during the resync on %s", others, old.host.name)
		}
		c.Run("rmr-nbd", "sync", "resume", "vol")
		c.eventually("the successor is ready", successor.probe)
		c.step(old.host.name + " is updated")
	}
	c.kubectl("rollout", "status", "daemonset/rmr-storage")
}

func TestClusterDrainsOneStorageHostAtATime(t *testing.T) {
	c := newCluster(t)
	hosts := c.addStorageHosts(3)
	c.install("zone=label")
	var storage, guards []*standInPod
	for _, host := range hosts {
		storage = append(storage, host.run("storage"))
		guards = append(guards, host.run("drain-guard"))
	}
	c.Expect(0, `10.0.0.3:1234 +up +rack3`, append([]string{"rmr-nbd", "list"}, c.nodeFlags(hosts[2])...)...)
	pool := c.servePool(hosts)
	awaitBudget := func(want string) {
		c.await("pdb/rmr-drain-guard", "{.status.currentHealthy} {.status.disruptionsAllowed}", want)
	}
	// A drain cannot end before a stand-in has removed the pod, so it is given only a moment.
	drain := func(host, want string) {
		c.Expect(1, want, "kubectl", "drain", host, "--ignore-daemonsets", "--timeout=10s", "--pod-selector=app.kubernetes.io/component=drain-guard")
	}
	const evicted, refused = "error when waiting for pod .* to terminate", "would violate the pod's disruption budget"

	awaitBudget("3 1")
	drain("host1", evicted)
	guards[0].startPreStop().Expect(0, "is safe to stop")
	guards[0].remove()
	storage[0].remove()
	c.leaveBehind(pool)
	drain("host2", refused)
	c.step("the first host is drained, and the second is refused")

	c.kubectl("uncordon", "host1")
	preStop := storage[1].startPreStop()
	returned := hosts[0].start("storage")
	guard := hosts[0].start("drain-guard")
	pool.AwaitMember(1, "syncing")
	if returned.probe() || guard.probe() {
		t.Fatal("a pod is ready while its member is syncing")
	}
	drain("host2", refused)
	if !preStop.Running() {
		t.Fatal("a second storage node would stop during the resync")
	}
	c.step("the resync holds up a drain and an update")

	c.Run("rmr-nbd", "sync", "resume", "vol")
	preStop.Expect(0, "is safe to stop")
	c.eventually("the guard is ready", guard.probe)
	awaitBudget("3 1")
	drain("host2", evicted)
}
