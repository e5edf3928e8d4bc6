//go:build kubernetes

package kubernetes

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const readyCondition = `{.status.conditions[?(@.type=="Ready")].status}`

// addGuest boots the host "guest", which has a real kubelet.
func (c *cluster) addGuest() {
	const tap, gateway, address = "tap0", "10.1.0.1", "10.1.0.2"
	c.Run("ip", "tuntap", "add", tap, "mode", "tap")
	c.Run("ip", "address", "add", gateway+"/24", "dev", tap)
	c.Run("ip", "link", "set", tap, "up")
	repository := filepath.Join(chartDir, "../..")
	c.Run("cp", "--sparse=always", tools+"/containerd.ext4", c.Dir)
	guest := c.startDaemon(repository+"/scripts/guest", "-n", tap, "-m", "loop", "-M", "3072", "-t", "3600",
		repository+"/tests/kubernetes/testdata/guest-host", c.Path("admin"), c.Path("containerd.ext4"), address, gateway)
	c.t.Cleanup(func() {
		guest.Signal(syscall.SIGTERM)
		guest.Wait()
		c.Try("ip", "link", "delete", tap)
	})
	c.await("node/guest", readyCondition, "True")
	c.step("the kubelet is ready")
}

// writer appends numbers to a file, each with an fsync, and ends at its first error. It prints
// what has been acknowledged.
const writer = `n=0; while :; do n=$((n+1)); echo $n >>/data/numbers; /busybox sync /data/numbers; echo $n; /busybox sleep 2; done`

// reader checks the first so many numbers, and that more fits than the claim had at first.
const reader = `/busybox seq %d >/data/want; /busybox head -n %[1]d /data/numbers | /busybox cmp - /data/want; ` +
	`/busybox fallocate -l 80000000 /data/large; echo intact`

// written counts the acknowledged writes of the pod "data".
func (c *cluster) written() int {
	c.t.Helper()
	log := c.kubectl("logs", "data")
	if phase := c.get("pod/data", "{.status.phase}"); phase != "Running" {
		c.t.Fatalf("the writer is %s:\n%s", phase, log)
	}
	return len(strings.Fields(log))
}

func (c *cluster) awaitWrites() {
	c.t.Helper()
	before := c.written()
	c.eventually("the pod writes", func() bool { return c.written() >= before+3 })
}

// awaitReady waits for a component's pod in the guest.
func (c *cluster) awaitReady(component string) {
	c.t.Helper()
	c.await("pod/"+c.podOf(component, "guest"), readyCondition, "True")
}

// replacePod deletes a component's pod in the guest, and waits for its successor.
func (c *cluster) replacePod(component string) {
	c.t.Helper()
	old := c.podOf(component, "guest")
	c.kubectl("delete", "pod", old, "--wait=false")
	c.awaitGone(old)
	c.awaitReady(component)
}

func (c *cluster) awaitGone(pod string) {
	c.t.Helper()
	c.eventually(pod+" is gone", func() bool { return c.kubectl("get", "pod", pod, "--ignore-not-found") == "" })
}

// The guest is slow, so it has only the node plugin until the volume has been put to the test.
func TestKubeletKeepsAMountWhileThePluginIsReplaced(t *testing.T) {
	c := newCluster(t)
	hosts := c.addStorageHosts(3)
	c.addGuest()
	values := []string{"imagePullPolicy=Never", `node.nodeSelector.kubernetes\.io/hostname=guest`}
	c.install(append(values, `controller.nodeSelector.kubernetes\.io/hostname=host1`)...)
	for _, host := range hosts {
		host.run("storage")
	}
	controller := hosts[0].run("controller")
	c.awaitReady("node")
	c.await("csinode/guest", "{.spec.drivers[*].name}", "csi.rmr-nbd.io")
	c.step("the plugin has registered")

	c.createClaim("data", "64Mi", "")
	c.createPod("data", "guest", writer)
	c.await("pod/data", "{.status.phase}", "Running")
	c.awaitWrites()
	c.step("a pod writes to its claim")

	c.replacePod("node")
	c.awaitWrites()
	c.step("it goes on after the plugin's pod was deleted")

	c.resizeClaim("data", "128Mi")
	c.await("pvc/data", "{.status.capacity.storage}", "128Mi")
	acknowledged := c.written()
	c.kubectl("delete", "pod", "data", "--wait=false")
	c.awaitNone("volumeattachments")
	c.awaitGone("data")
	c.step("the claim has grown, and is detached")

	c.createPod("data", "guest", fmt.Sprintf(reader, acknowledged))
	c.eventually("the reader ends", func() bool { return c.get("pod/data", "{.status.containerStatuses[0].state.terminated}") != "" })
	if log := c.kubectl("logs", "data"); log != "intact" {
		t.Fatalf("a second pod finds: %s", log)
	}
	c.kubectl("delete", "pod", "data", "--wait=false")
	c.awaitNone("volumeattachments")
	c.step(fmt.Sprintf("a second pod finds all %d writes, and the new space", acknowledged))

	c.kubectl("label", "node", "guest", "rmr-nbd.io/storage=true")
	values = append(values, "controller.hostNetwork=true", `controller.nodeSelector.kubernetes\.io/hostname=guest`)
	for _, sidecar := range []string{"provisioner", "attacher", "resizer"} {
		values = append(values, fmt.Sprintf("sidecars.%s=localhost/%[1]s:soak", sidecar))
	}
	c.install(values...)
	controller.remove()
	for _, component := range []string{"storage", "drain-guard", "controller"} {
		c.awaitReady(component)
	}
	c.step("the chart's other pods are ready in the guest")

	c.kubectl("delete", "pvc", "data", "--wait=false")
	c.awaitNone("pv")
	if left := c.pools(hosts[0]); len(left) > 0 {
		t.Fatalf("pools are left: %+v", left)
	}
	c.step("the controller in the guest has deleted the volume")
}
