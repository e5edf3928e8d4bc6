package kubernetes

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// least holds the values that a render without a cluster needs, and most turns every option on.
const (
	least = "image=localhost/rmr:1,members={10.0.0.1,10.0.0.2,10.0.0.3}"
	most  = "snapshots.enabled=true,controller.capacity=true,zone=label,encrypt=false,imagePullSecrets={pull}," +
		"storage.privileged=true,storage.listenEverywhere=true,storageClass.mountOptions={noatime}"
	outside = "storage.enabled=false,existingSecret=mine"
)

func helmCommand(verb string, values ...string) []string {
	argv := []string{"helm", verb, chartDir, "--kube-version", "1.34.0", "--set", least}
	for _, value := range values {
		argv = append(argv, "--set", value)
	}
	return argv
}

func render(h *rig.Rig, values ...string) []object {
	h.T.Helper()
	return parseObjects(h, h.Run(helmCommand("template", values...)...))
}

func ofKind(objects []object, kind string) []object {
	return slices.DeleteFunc(slices.Clone(objects), func(o object) bool { return o.Kind != kind })
}

func containersOf(objects []object) (all []container) {
	for _, o := range objects {
		all = append(all, o.Spec.Template.Spec.Containers...)
	}
	return all
}

// buildCommands compiles the three programs into a folder.
func buildCommands(bin string) error {
	out, err := exec.Command("go", "build", "-o", bin+"/", "../../cmd/...").CombinedOutput()
	if err != nil {
		return fmt.Errorf("building the commands: %w\n%s", err, out)
	}
	return nil
}

func TestChartPassesLint(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "", "")
	for _, values := range []string{least, most, outside} {
		h.Run(append(helmCommand("lint", values), "--strict")...)
	}
}

func TestChartGivesOnlyFlagsThatExist(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	h := rig.New(t, bin, "")
	h.Must(buildCommands(bin))
	checked := 0
	for _, c := range containersOf(render(h, most)) {
		for _, argv := range [][]string{slices.Concat(c.Command, c.Args), c.probe(), c.Lifecycle.PreStop.Exec.Command} {
			if len(argv) == 0 || !strings.HasPrefix(argv[0], "rmr-") {
				continue
			}
			h.Run(append(argv, "--help")...)
			h.Expect(2, "no-such-flag", append(argv, "--no-such-flag", "--help")...)
			checked++
		}
	}
	if checked != 7 {
		t.Errorf("checked %d commands, want three daemons, two probes and two hooks", checked)
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"image=":                                  "image is not set",
		"member={a}":                              "'member' not allowed",
		"members={a,a}":                           "/members.* are equal",
		"members={a b,c}":                         "/members/0",
		"members=null":                            "kubectl label node HOST rmr-nbd.io/storage=true",
		"members={a}":                             "needs 2 storage nodes, and the cluster has 1",
		outside + ",members=null":                 "members is empty",
		"storage.enabled=false":                   "existingSecret is empty",
		"storage.dir=data":                        "/storage/dir",
		"storage.port=70000":                      "/storage/port",
		"storageClass.parameters.copies=5":        "/parameters/copies",
		"storageClass.parameters.replicas=3":      "'replicas' not allowed",
		"storageClass.parameters.transport=iscsi": "/parameters/transport",
	} {
		t.Run(values, func(t *testing.T) {
			rig.New(t, "", "").Expect(1, want, helmCommand("template", values)...)
		})
	}
}

func TestChartMakesARandomKey(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "", "")
	newKey := func() []byte { return ofKind(render(h), "Secret")[0].Data["key"] }
	key := newKey()
	h.Must(os.WriteFile(h.Path("key"), key, 0o600))
	_, err := rtrs.LoadKeyring(h.Path("key"))
	h.Must(err)
	if slices.Equal(key, newKey()) {
		t.Error("two installs got the same key")
	}
}

func TestChartLeavesStorageOutsideAlone(t *testing.T) {
	t.Parallel()
	objects := render(rig.New(t, "", ""), outside, `members={ rdma://10.0.0.1\,10.1.0.1 ,[fd00::2]:99}`)
	if len(ofKind(objects, "Secret")) != 0 || len(ofKind(objects, "DaemonSet")) != 1 || len(ofKind(objects, "Deployment")) != 1 {
		t.Errorf("want only the controller and the node plugin, got %+v", objects)
	}
	args := containersOf(ofKind(objects, "Deployment"))[0].Args
	if !slices.Contains(args, "--member=rdma://10.0.0.1,10.1.0.1") || !slices.Contains(args, "--member=[fd00::2]:99") {
		t.Errorf("the controller gets %q", args)
	}
}

func TestChartWritesParametersAsText(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "", "")
	h.Must(os.WriteFile(h.Path("values"), []byte("storageClass: {parameters: {maxIOPS: 1000000, witness: true, snapshotSpace: 50%}}"), 0o644))
	objects := parseObjects(h, h.Run(append(helmCommand("template"), "--values", h.Path("values"))...))
	got := ofKind(objects, "StorageClass")[0].Parameters
	if !maps.Equal(got, map[string]string{"maxIOPS": "1000000", "witness": "true", "snapshotSpace": "50%"}) {
		t.Errorf("the parameters are %q", got)
	}
}

func TestChartKeepsTheKeyAndTheTokenApart(t *testing.T) {
	t.Parallel()
	objects := render(rig.New(t, "", ""), most)
	for _, o := range objects {
		for _, r := range o.Rules {
			if slices.Contains(r.Resources, "secrets") || slices.Contains(slices.Concat(r.Resources, r.Verbs), "*") {
				t.Errorf("%s grants %v", o.Kind, r)
			}
		}
		pod := o.Spec.Template.Spec
		if len(pod.Containers) > 0 && (pod.AutomountServiceAccountToken == nil || *pod.AutomountServiceAccountToken) {
			t.Errorf("every container of %s gets a token", o.Metadata.Name)
		}
	}
	for _, c := range containersOf(objects) {
		isSidecar := len(c.Command) == 0
		for _, mount := range c.VolumeMounts {
			if mount.Name == "key" && isSidecar || mount.Name == "token" && !isSidecar {
				t.Errorf("%s gets the %s", c.Name, mount.Name)
			}
		}
	}
}

// An update deletes every unready pod of a DaemonSet at once, whatever its limit is.
func TestChartLetsNoDaemonBecomeUnready(t *testing.T) {
	t.Parallel()
	for _, c := range containersOf(ofKind(render(rig.New(t, "", "")), "DaemonSet")) {
		if len(c.ReadinessProbe.Exec.Command) > 0 {
			t.Errorf("%s has a readiness probe", c.Name)
		}
	}
}

func TestChartRunsTheSidecarsThatTheSoakTests(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "", "")
	module, err := os.ReadFile("sidecars/go.mod")
	h.Must(err)
	var images []string
	for _, c := range containersOf(render(h, most)) {
		images = append(images, c.Image)
	}
	for _, name := range []string{"provisioner", "attacher", "resizer", "snapshotter"} {
		version := regexp.MustCompile(`external-` + name + `/v\d+ (v\S+)`).FindSubmatch(module)[1]
		if want := "registry.k8s.io/sig-storage/csi-" + name + ":" + string(version); !slices.Contains(images, want) {
			t.Errorf("the chart runs %q, and not %s", images, want)
		}
	}
}
