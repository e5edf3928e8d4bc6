//go:build kubernetes

package kubernetes

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	// apiAddress is also that of the Service kubernetes, so that pods need no proxy to reach it.
	apiAddress = "10.96.0.1"
	namespace  = "rmr"
	// patience bounds every wait. The guest takes minutes for what a host does in seconds.
	patience = 15 * time.Minute
)

// cluster is a control plane without hosts. Its commands act as the administrator.
type cluster struct {
	*rig.Rig
	t       *testing.T
	started time.Time
	// daemons have the names of the programs that must keep running.
	daemons map[*rig.Process]string
}

func newCluster(t *testing.T) *cluster {
	h := rig.New(t, filepath.Join(work, "bin"), work)
	c := &cluster{h.WithEnv("KUBECONFIG="+h.Path("admin"), "KUBECACHEDIR="+h.Path("cache"), "HELM_CACHE_HOME="+h.Path("cache")), t, time.Now(), map[*rig.Process]string{}}
	c.Run("ip", "link", "set", "lo", "up")
	c.addAddress(apiAddress)
	c.startAPIServer()
	common := []string{"--kubeconfig=" + c.Path("admin"), "--leader-elect=false", "--secure-port=0"}
	c.startDaemon(append([]string{"kube-scheduler"}, common...)...)
	// The stand-ins for hosts send no heartbeat, so the node controller stays off.
	c.startDaemon(append([]string{
		"kube-controller-manager", "--root-ca-file=" + c.certificate(),
		"--controllers=deployment,replicaset,daemonset,disruption,garbagecollector,serviceaccount,root-ca-cert-publisher," +
			"persistentvolume-binder,attachdetach,pvc-protection,pv-protection",
	}, common...)...)
	c.kubectl("create", "namespace", namespace)
	c.await("serviceaccount/default", "{.metadata.name}", "default")
	t.Cleanup(c.explainFailure)
	c.step("the control plane is up")
	return c
}

func (c *cluster) startAPIServer() {
	token := rand.Text()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	c.Must(err)
	signer := c.write("signer", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	c.startDaemon("etcd", "--data-dir="+c.Path("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379")
	c.startDaemon("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir="+c.Dir,
		"--bind-address="+apiAddress, "--advertise-address="+apiAddress, "--secure-port=443", "--service-cluster-ip-range=10.96.0.0/24",
		"--authorization-mode=RBAC", "--token-auth-file="+c.write("tokens", token+",admin,admin,system:masters\n"),
		"--service-account-issuer=https://"+apiAddress, "--service-account-key-file="+signer, "--service-account-signing-key-file="+signer,
		"--audit-policy-file="+c.writeYAML("policy", auditPolicy), "--audit-log-path="+c.Path("audit"),
		"--allow-privileged", "--disable-admission-plugins=TaintNodesByCondition", "--kubelet-preferred-address-types=InternalIP",
		"--feature-gates=PodTopologyLabelsAdmission=true")
	c.writeKubeconfig("admin", token)
	c.eventually("the API server is ready", func() bool { return c.Try("kubectl", "get", "--raw=/readyz").Status == 0 })
}

func (c *cluster) certificate() string { return c.Path("apiserver.crt") }

func (c *cluster) writeKubeconfig(name, token string) string {
	return c.writeYAML(name, fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
  clusters: [{name: c, cluster: {server: "https://%s", certificate-authority: %q}}],
  users: [{name: u, user: {token: %q}}],
  contexts: [{name: c, context: {cluster: c, user: u, namespace: %s}}]}`, apiAddress, c.certificate(), token, namespace))
}

// startSnapshotController adds what a cluster needs for the snapshots of any driver.
func (c *cluster) startSnapshotController() {
	c.Run("kubectl", "--namespace=kube-system", "create", "-f", tools+"/snapshots")
	c.kubectl("wait", "--for=condition=Established", "crd", "--all")
	token := c.kubectl("--namespace=kube-system", "create", "token", "snapshot-controller")
	c.startDaemon("snapshot-controller", "--feature-gates=CSIVolumeGroupSnapshot=false", "--kubeconfig="+c.writeKubeconfig("snapshots", token))
}

// installCommand also upgrades.
func installCommand(values ...string) []string {
	argv := []string{"helm", "upgrade", "--install", "rmr", chartDir, "--set", "image=localhost/rmr:soak"}
	for _, value := range values {
		argv = append(argv, "--set", value)
	}
	return argv
}

func (c *cluster) install(values ...string) {
	c.t.Helper()
	c.Run(installCommand(values...)...)
}

func (c *cluster) addAddress(ip string) { c.Run("ip", "address", "replace", ip+"/32", "dev", "lo") }

func (c *cluster) write(name, text string) (path string) {
	c.t.Helper()
	path = c.Path(name)
	c.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	c.Must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// writeYAML keeps a document that begins with a brace from being taken for JSON.
func (c *cluster) writeYAML(name, text string) (path string) { return c.write(name, "---\n"+text) }

func (c *cluster) startDaemon(argv ...string) *rig.Process {
	c.t.Helper()
	daemon := c.Start(argv...)
	c.daemons[daemon] = strings.Join(argv, " ")
	return daemon
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return strings.TrimSpace(c.Run(append([]string{"kubectl"}, args...)...))
}

func (c *cluster) create(format string, args ...any) {
	c.t.Helper()
	c.kubectl("create", "-f", c.writeYAML("manifest", fmt.Sprintf(format, args...)))
}

// get returns fields of the objects that some words of kubectl name, or nothing if there are none.
func (c *cluster) get(objects, jsonPath string) string {
	return c.Try(append([]string{"kubectl", "get", "-o", "jsonpath=" + jsonPath}, strings.Fields(objects)...)...).Stdout
}

func (c *cluster) await(objects, jsonPath, want string) {
	c.t.Helper()
	c.eventually(fmt.Sprintf("%s has %s = %q", objects, jsonPath, want), func() bool { return c.get(objects, jsonPath) == want })
}

func (c *cluster) awaitNone(objects string) {
	c.t.Helper()
	c.eventually("there are no "+objects, func() bool { return c.kubectl("get", objects, "-o", "name") == "" })
}

// eventually fails as soon as a daemon has ended, or the chart's service account has been refused something.
func (c *cluster) eventually(what string, done func() bool) {
	c.t.Helper()
	deadline := time.Now().Add(patience)
	for !done() {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting until %s", what)
		}
		if refused := c.refusals(); len(refused) > 0 {
			c.t.Fatalf("while waiting until %s, the RBAC refused %q", what, refused)
		}
		for daemon, name := range c.daemons {
			if !daemon.Running() {
				c.t.Fatalf("while waiting until %s, this has ended: %s", what, name)
			}
		}
		time.Sleep(2 * time.Second)
	}
}

func (c *cluster) step(what string) {
	c.t.Helper()
	c.t.Logf("%4.0f s: %s", time.Since(c.started).Seconds(), what)
}

func (c *cluster) explainFailure() {
	if c.t.Failed() {
		c.t.Log(c.Try("kubectl", "get", "nodes,pods,pvc,pv,volumeattachments,events", "-o", "wide").Stdout)
	}
}

// createClaim takes more fields of the claim's spec, each with a comma before it.
func (c *cluster) createClaim(name, size, more string) {
	c.t.Helper()
	c.create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
  spec: {storageClassName: rmr, accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}} %s}}`, name, size, more)
}

func (c *cluster) resizeClaim(name, size string) {
	c.t.Helper()
	c.kubectl("patch", "pvc", name, "-p", fmt.Sprintf(`{"spec": {"resources": {"requests": {"storage": %q}}}}`, size))
}

// createPod has the scheduler put a pod on a host. It is named after its claim, which it has in /data.
func (c *cluster) createPod(claim, host, script string) {
	c.t.Helper()
	c.create(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {
  nodeSelector: {kubernetes.io/hostname: %[2]s}, hostNetwork: true, restartPolicy: Never, terminationGracePeriodSeconds: 1,
  securityContext: {runAsUser: 1000, fsGroup: 1000},
  containers: [{name: app, image: "localhost/pause:soak", command: [/busybox, sh, -ec, %[3]q], volumeMounts: [{name: data, mountPath: /data}]}],
  volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}]}}`, claim, host, script)
}

// podOf waits until a component of the chart has a pod on a host.
func (c *cluster) podOf(component, host string) (name string) {
	c.t.Helper()
	pods := "pods -l app.kubernetes.io/component=" + component + " --field-selector spec.nodeName=" + host
	c.eventually(host+" has a pod of "+component, func() bool {
		name = c.get(pods, "{.items[0].metadata.name}")
		return name != ""
	})
	return name
}

func (c *cluster) object(name string) object {
	c.t.Helper()
	return rig.JSON[object](c.Rig, "kubectl", "get", "-o", "json", name)
}

// nodeFlags lets rmr-nbd ask a storage node, with the chart's key.
func (c *cluster) nodeFlags(host *standIn) []string {
	return []string{"--member", host.ip, "--key-file", c.write("key", string(c.object("secret/rmr-key").Data["key"]))}
}

type listedPool struct {
	Pool             string
	Size             int64
	Nodes, Assignees []string
}

// pools lists what the storage nodes have.
func (c *cluster) pools(via *standIn) []listedPool {
	c.t.Helper()
	return rig.JSON[struct{ Pools []listedPool }](c.Rig, append([]string{"rmr-nbd", "list", "--json"}, c.nodeFlags(via)...)...).Pools
}
