//go:build kubernetes

package kubernetes

import (
	"bytes"
	"crypto/rand"
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const mib = 1 << 20

// installOnStandIns runs the storage nodes on some hosts, and the controller on the first.
func (c *cluster) installOnStandIns(count int, values ...string) []*standIn {
	hosts := c.addStorageHosts(count)
	c.install(append(values, `controller.nodeSelector.kubernetes\.io/hostname=host1`)...)
	for _, host := range hosts {
		host.run("storage")
	}
	hosts[0].run("controller")
	c.step("the chart is installed")
	return hosts
}

// attach returns a claim's pool once a pod has it on a host.
func (c *cluster) attach(claim string, host *standIn) listedPool {
	c.t.Helper()
	c.createPod(claim, host.name, "true")
	c.await("pvc/"+claim, "{.status.phase}", "Bound")
	c.await("volumeattachments", "{.items[*].status.attached}", "true")
	pool := c.poolOf(claim, host)
	if !slices.Equal(pool.Assignees, []string{host.name}) {
		c.t.Fatalf("the pool of %s is assigned to %q, want %s", claim, pool.Assignees, host.name)
	}
	return pool
}

func (c *cluster) detach(claim string, host *standIn) {
	c.t.Helper()
	c.kubectl("delete", "pod", claim, "--force")
	c.awaitNone("volumeattachments")
	if assignees := c.poolOf(claim, host).Assignees; len(assignees) > 0 {
		c.t.Fatalf("the pool of %s is still assigned to %q", claim, assignees)
	}
}

func (c *cluster) poolOf(claim string, via *standIn) listedPool {
	c.t.Helper()
	name := c.get("pvc/"+claim, "{.spec.volumeName}")
	for _, pool := range c.pools(via) {
		if pool.Pool == name {
			return pool
		}
	}
	c.t.Fatalf("the claim %s has no pool %s", claim, name)
	return listedPool{}
}

// usePool serves an idle pool for the time of one request.
func (c *cluster) usePool(pool listedPool, via *standIn, request func(*rig.Client) error) {
	c.t.Helper()
	served := (&rig.Pool{Host: c.Rig, Name: pool.Pool}).Serve(c.nodeFlags(via)...)
	client := served.Connect()
	c.Must(request(client))
	client.Close()
	served.Gateway.Stop()
}

// fillPool writes new data, and returns it.
func (c *cluster) fillPool(pool listedPool, via *standIn) []byte {
	data := make([]byte, mib)
	rand.Read(data)
	c.usePool(pool, via, func(client *rig.Client) error { return client.WriteFUA(data, 0) })
	return data
}

func (c *cluster) checkPool(pool listedPool, via *standIn, want []byte) {
	c.t.Helper()
	got := make([]byte, len(want))
	c.usePool(pool, via, func(client *rig.Client) error { return client.Read(got, 0) })
	if !bytes.Equal(got, want) {
		c.t.Fatalf("the pool %s has the wrong data", pool.Pool)
	}
}

func TestClusterTakesAClaimThroughItsLife(t *testing.T) {
	c := newCluster(t)
	c.startSnapshotController()
	hosts := c.installOnStandIns(3, "controller.capacity=true")
	host := hosts[2]

	c.createClaim("first", "32Mi", "")
	pool := c.attach("first", host)
	if pool.Size != 32*mib || len(pool.Nodes) != 3 {
		t.Fatalf("the pool is %+v, want 32 MiB on two members and a witness", pool)
	}
	c.step("bound and attached")

	c.resizeClaim("first", "64Mi")
	c.await("pv/"+pool.Pool, "{.spec.capacity.storage}", "64Mi")
	if size := c.poolOf("first", host).Size; size != 64*mib {
		t.Fatalf("the pool has %d bytes after the expansion", size)
	}
	c.detach("first", host)
	c.step("expanded and detached")

	older := c.fillPool(pool, host)
	c.create(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: before},
  spec: {volumeSnapshotClassName: rmr, source: {persistentVolumeClaimName: first}}}`)
	c.await("volumesnapshot/before", "{.status.readyToUse}", "true")
	newer := c.fillPool(pool, host)
	c.step("snapshotted")

	c.createClaim("restored", "64Mi", ", dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: before}")
	restored := c.attach("restored", hosts[1])
	c.detach("restored", hosts[1])
	c.checkPool(restored, host, older)
	c.step("restored")

	c.createClaim("cloned", "64Mi", ", dataSource: {kind: PersistentVolumeClaim, name: first}")
	cloned := c.attach("cloned", hosts[0])
	c.detach("cloned", hosts[0])
	c.checkPool(cloned, host, newer)
	c.step("cloned")

	c.kubectl("delete", "volumesnapshots,pvc", "--all", "--wait=false")
	c.awaitNone("volumesnapshotcontents,pv")
	if left := c.pools(host); len(left) > 0 {
		t.Fatalf("pools are left: %+v", left)
	}
	c.step("deleted")
	c.checkRBACFits()
}

func TestClusterEnforcesTheRBAC(t *testing.T) {
	c := newCluster(t)
	host := c.installOnStandIns(2)[0]
	c.kubectl("patch", "clusterrole/rmr-controller", "--type=json", "-p", `[
  {"op": "test", "path": "/rules/7/resources/0", "value": "volumeattachments/status"}, {"op": "remove", "path": "/rules/7"}]`)
	c.createClaim("first", "32Mi", "")
	c.createPod("first", host.name, "true")
	c.Eventually("a call is refused", func() bool { return len(c.refusals()) > 0 })
	if refused := c.refusals(); !slices.Equal(refused, []string{"patch volumeattachments/status"}) {
		t.Errorf("the RBAC refused %q", refused)
	}
	if attached := c.get("volumeattachments", "{.items[*].status.attached}"); attached != "false" {
		t.Errorf("without the rule, attached is %q", attached)
	}
}
