//go:build kubernetes

package kubernetes

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/rig"
)

// standIn is a host without a kubelet. When it is told to, it runs a pod's containers as plain
// processes, with the arguments, variables and mounts that the API server has for them.
type standIn struct {
	c        *cluster
	name, ip string
}

// addStorageHosts makes host1, host2 and so on, in the zones rack1, rack2 and so on.
func (c *cluster) addStorageHosts(count int) (hosts []*standIn) {
	for n := 1; n <= count; n++ {
		host := &standIn{c, fmt.Sprint("host", n), fmt.Sprint("10.0.0.", n)}
		c.addAddress(host.ip)
		c.create(`{apiVersion: v1, kind: Node, metadata: {name: %[1]s,
  annotations: {volumes.kubernetes.io/controller-managed-attach-detach: "true"},
  labels: {kubernetes.io/hostname: %[1]s, kubernetes.io/os: linux, rmr-nbd.io/storage: "true",
    topology.kubernetes.io/zone: rack%[3]d, topology.csi.rmr-nbd.io/zone: %[1]s}},
  status: {addresses: [{type: InternalIP, address: %[2]s}], allocatable: {cpu: 4, memory: 8Gi, pods: 100}}}
---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: %[1]s},
  spec: {drivers: [{name: csi.rmr-nbd.io, nodeID: "rmr:%[1]s", topologyKeys: [topology.csi.rmr-nbd.io/zone]}]}}`, host.name, host.ip, n)
		hosts = append(hosts, host)
	}
	return hosts
}

// standInPod is a pod that a stand-in runs.
type standInPod struct {
	object
	host      *standIn
	folders   map[string]string // by the name of the volume
	processes []*rig.Process
}

// run starts the host's pod of a component, and returns when it is ready.
func (h *standIn) run(component string) *standInPod {
	h.c.t.Helper()
	p := h.start(component)
	h.c.eventually(p.Metadata.Name+" is ready", p.probe)
	return p
}

func (h *standIn) start(component string) *standInPod {
	c := h.c
	c.t.Helper()
	p := &standInPod{object: c.object("pod/" + c.podOf(component, h.name)), host: h, folders: map[string]string{}}
	for _, v := range p.Spec.Volumes {
		p.folders[v.Name] = p.fill(v)
	}
	for _, container := range p.Spec.Containers {
		command := container.Command
		if len(command) == 0 {
			entrypoint, _, _ := strings.Cut(path.Base(container.Image), ":")
			command = []string{entrypoint}
		}
		p.processes = append(p.processes, c.startDaemon(p.inside(container, slices.Concat(command, container.Args))...))
	}
	return p
}

// probe runs the pod's probe, and tells the API server the outcome.
func (p *standInPod) probe() (ready bool) {
	c := p.host.c
	first := p.Spec.Containers[0]
	command := first.probe()
	ready = len(command) == 0 || c.Try(p.inside(first, command)...).Status == 0
	status := "False"
	if ready {
		status = "True"
	}
	c.kubectl("patch", "pod", p.Metadata.Name, "--subresource=status", "-p",
		`{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "`+status+`"}]}}`)
	return ready
}

// startPreStop starts the hook that a kubelet would wait for before it stops the pod.
func (p *standInPod) startPreStop() *rig.Process {
	first := p.Spec.Containers[0]
	return p.host.c.Start(p.inside(first, first.Lifecycle.PreStop.Exec.Command)...)
}

// remove ends the pod at once, and takes it from the API server.
func (p *standInPod) remove() {
	for _, process := range p.processes {
		process.Kill()
		delete(p.host.c.daemons, process)
	}
	p.host.c.kubectl("delete", "pod", p.Metadata.Name, "--force")
}

// fill returns a folder with what a volume holds.
func (p *standInPod) fill(v volume) string {
	c := p.host.c
	dir := path.Join("pods", p.Metadata.Name, v.Name)
	switch {
	case v.HostPath != nil:
		dir = path.Join(p.host.name, v.HostPath.Path)
	case v.Secret != nil:
		c.write(dir+"/key", string(c.object("secret/" + v.Secret.SecretName).Data["key"]))
	case v.Projected != nil:
		c.write(dir+"/token", c.kubectl("create", "token", p.Spec.ServiceAccountName))
		c.Run("cp", c.certificate(), dir+"/ca.crt")
	}
	c.Must(os.MkdirAll(c.Path(dir), 0o700))
	return c.Path(dir)
}

// inside returns a command line that runs a command as if in the container.
func (p *standInPod) inside(c container, command []string) []string {
	script := []string{"mount -t tmpfs tmpfs /run", "mount -t tmpfs tmpfs /var/lib", "hostname " + p.Metadata.Name}
	for _, mount := range c.VolumeMounts {
		script = append(script, "mkdir -p "+mount.MountPath, "mount --bind "+cli.ShellQuote(p.folders[mount.Name])+" "+mount.MountPath)
	}
	script = append(script, `exec "$@"`)
	argv := []string{
		"unshare", "--mount", "--uts", "sh", "-ec", strings.Join(script, "; "), c.Name,
		"env", "--unset=KUBECONFIG", "--unset=RMR_RUN_DIR", "KUBERNETES_SERVICE_HOST=" + apiAddress, "KUBERNETES_SERVICE_PORT=443",
	}
	fields := map[string]string{
		"metadata.name": p.Metadata.Name, "metadata.namespace": p.Metadata.Namespace,
		"spec.nodeName": p.Spec.NodeName, "status.hostIP": p.host.ip,
	}
	for label, value := range p.Metadata.Labels {
		fields["metadata.labels['"+label+"']"] = value
	}
	var references []string
	for _, v := range c.Env {
		value := cmp.Or(v.Value, fields[v.ValueFrom.FieldRef.FieldPath])
		argv = append(argv, v.Name+"="+value)
		references = append(references, "$("+v.Name+")", value)
	}
	for _, word := range command {
		argv = append(argv, strings.NewReplacer(references...).Replace(word))
	}
	return argv
}
