//go:build kubernetes

package kubernetes

import (
	"slices"
	"testing"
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

func TestClusterDrainsOneStorageHostAtATime(t *testing.T) {
	c := newCluster(t)
	hosts := c.addStorageHosts(3)
	c.install("zone=label")
	var storage, guards []*standInPod
	for _, host := range hosts {
		storage = append(storage, host.run("storage"))
		guards = append(guards, host.run("drain-guard"))
	}
	rmrNBD := func(args ...string) []string { return slices.Concat([]string{"rmr-nbd"}, args, c.nodeFlags(hosts[2])) }
	c.Expect(0, `10.0.0.3:1234 +up +rack3`, rmrNBD("list")...)
	pool := c.Create("vol", 8*mib, nil, append(c.nodeFlags(hosts[2]), "--member", hosts[0].ip, "--member", hosts[1].ip, "--min-copies", "2")...)
	pool.Serve(c.nodeFlags(hosts[2])...)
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
	c.Run("rmr-nbd", "sync", "pause", "vol")
	c.Must(pool.Connect().WriteFUA(make([]byte, mib), 0))
	drain("host2", refused)
	c.step("the first host is drained, and the second is refused")

	c.kubectl("uncordon", "host1")
	preStop := storage[1].startPreStop()
	returned := hosts[0].start("storage")
	guard := hosts[0].start("drain-guard")
	pool.AwaitMember(2, "syncing")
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
