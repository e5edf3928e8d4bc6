package kubernetes

import (
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rmr-nbd/rmr/internal/rig"
)

var chartDir, _ = filepath.Abs("../../packaging/helm")

// object has the fields that the tests read, of every kind of Kubernetes object.
type object struct {
	Kind     string
	Metadata struct {
		Name, Namespace string
		Labels          map[string]string
	}
	Spec struct {
		podSpec
		Template struct{ Spec podSpec }
	}
	Rules      []rule
	Data       map[string][]byte
	Parameters map[string]string
}

type rule struct{ Resources, Verbs []string }

type podSpec struct {
	NodeName, ServiceAccountName string
	AutomountServiceAccountToken *bool
	Containers                   []container
	Volumes                      []volume
}

type container struct {
	Name, Image    string
	Command, Args  []string
	Env            []variable
	VolumeMounts   []struct{ Name, MountPath string }
	StartupProbe   hook
	ReadinessProbe hook
	Lifecycle      struct{ PreStop hook }
}

// probe returns the command of the container's one probe, if it has any.
func (c container) probe() []string {
	return slices.Concat(c.StartupProbe.Exec.Command, c.ReadinessProbe.Exec.Command)
}

type hook struct {
	Exec struct{ Command []string }
}

type variable struct {
	Name, Value string
	ValueFrom   struct{ FieldRef struct{ FieldPath string } }
}

type volume struct {
	Name      string
	HostPath  *struct{ Path string }
	Secret    *struct{ SecretName string }
	Projected *struct{}
}

// parseObjects goes by way of JSON, whose decoder ignores the case of names.
func parseObjects(h *rig.Rig, documents string) (objects []object) {
	h.T.Helper()
	decoder := yaml.NewDecoder(strings.NewReader(documents))
	for {
		var tree map[string]any
		err := decoder.Decode(&tree)
		if errors.Is(err, io.EOF) {
			return objects
		}
		h.Must(err)
		text, err := json.Marshal(tree)
		h.Must(err)
		var o object
		h.Must(json.Unmarshal(text, &o))
		objects = append(objects, o)
	}
}
