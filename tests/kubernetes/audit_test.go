//go:build kubernetes

package kubernetes

import (
	"encoding/json"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
)

// auditPolicy records the calls of the chart's service account, and no others.
const auditPolicy = `{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [RequestReceived],
  rules: [{level: Metadata, users: ["system:serviceaccount:rmr:rmr-controller"]}]}`

type apiCall struct {
	Verb           string
	ObjectRef      struct{ Resource, Subresource string }
	ResponseStatus struct{ Code int }
}

func (a apiCall) resource() string { return path.Join(a.ObjectRef.Resource, a.ObjectRef.Subresource) }

func (c *cluster) apiCalls() (calls []apiCall) {
	log, _ := os.ReadFile(c.Path("audit")) // There is none until the API server has started.
	for line := range strings.Lines(string(log)) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		var call apiCall
		c.Must(json.Unmarshal([]byte(line), &call))
		calls = append(calls, call)
	}
	return calls
}

// refusals names each kind of call that the RBAC has refused, as in "get pods".
func (c *cluster) refusals() (refused []string) {
	for _, call := range c.apiCalls() {
		if call.ResponseStatus.Code == http.StatusForbidden {
			refused = append(refused, call.Verb+" "+call.resource())
		}
	}
	slices.Sort(refused)
	return slices.Compact(refused)
}

// checkRBACFits demands that nothing was refused, and that each resource of each rule was needed.
func (c *cluster) checkRBACFits() {
	c.t.Helper()
	if refused := c.refusals(); len(refused) > 0 {
		c.t.Errorf("the RBAC refused %q", refused)
	}
	calls := c.apiCalls()
	for _, r := range slices.Concat(c.object("clusterrole/rmr-controller").Rules, c.object("role/rmr-controller").Rules) {
		for _, resource := range r.Resources {
			unused := slices.DeleteFunc(slices.Clone(r.Verbs), func(verb string) bool {
				return slices.ContainsFunc(calls, func(call apiCall) bool { return call.Verb == verb && call.resource() == resource })
			})
			if len(unused) == len(r.Verbs) {
				c.t.Errorf("the RBAC grants %s, which no sidecar has used", resource)
			} else if len(unused) > 0 {
				c.t.Logf("not used this time: %v on %s", unused, resource)
			}
		}
	}
}
