package surface

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

// metricKinds has the kind of name that each method of a metrics.Sink takes.
var metricKinds = map[string]string{
	"Counter": "counter rmr_", "Gauge": "gauge rmr_", "Bool": "gauge rmr_", "Histogram": "histogram rmr_", "With": "label ",
}

// metrics lists the names of metrics and of labels.
func (p *program) metrics() (lines []string) {
	for expr := range p.info.Types {
		call, isCall := expr.(*ast.CallExpr)
		if !isCall {
			continue
		}
		method, isSelected := call.Fun.(*ast.SelectorExpr)
		if !isSelected || fmt.Sprint(p.info.TypeOf(method.X)) != module+"internal/metrics.Sink" {
			continue
		}
		kind, takesName := metricKinds[method.Sel.Name]
		if !takesName {
			continue
		}
		if name := p.info.Types[call.Args[0]].Value; name != nil {
			lines = append(lines, "metric: "+kind+constant.StringVal(name))
		}
	}
	return lines
}

// constantGroups are the constants whose values are stored, or sent to another release.
var constantGroups = []struct{ label, dir, pattern string }{
	{"CSI driver", "internal/csi", `^DriverName$`},
	{"CSI key", "internal/csi", `Key$`},
	{"CSI property", "internal/csi/controller", `Property$`},
	{"CSI volume state", "internal/csi/controller", `^state(Creating|Ready|Retired|Deleting)$`},
	{"relay step", "internal/control", `^step`},
	{"restart flag", "cmd/rmr-nbd", `^rehearsalFlag$`},
	{"backup attribute", "internal/rawdisk", `^labelName$`},
}

func (p *program) constants() (lines []string) {
	for _, group := range constantGroups {
		pattern := regexp.MustCompile(group.pattern)
		for _, object := range p.declared(group.dir) {
			if c, isConstant := object.(*types.Const); isConstant && pattern.MatchString(c.Name()) {
				lines = append(lines, fmt.Sprintf("name: %s %s", group.label, c.Val()))
			}
		}
	}
	return lines
}

// tables are the variables in which each row starts with a name that users or other releases know.
var tables = []struct{ label, dir, name string }{
	{"StorageClass parameter", "internal/csi/controller", "parameters"},
	{"relayed", "internal/gateway", "relayedQuestions"},
	{"relayed", "internal/gateway", "relayedActions"},
	{"cause of an end", "internal/gateway", "finalCauses"},
}

func (p *program) tableKeys() (lines []string) {
	for _, table := range tables {
		for _, row := range p.rows(table.dir, table.name) {
			if fields, isStruct := row.(*ast.CompositeLit); isStruct {
				row = fields.Elts[0]
			}
			lines = append(lines, fmt.Sprintf("name: %s %v", table.label, p.info.Types[row].Value))
		}
	}
	return lines
}

// rows returns the elements with which a variable is declared.
func (p *program) rows(dir, name string) []ast.Expr {
	declared := p.declared(dir)
	i := slices.IndexFunc(declared, func(object types.Object) bool { return object.Name() == name })
	if i < 0 {
		return nil
	}
	for _, file := range p.files {
		for node := range ast.Preorder(file) {
			if spec, isValue := node.(*ast.ValueSpec); isValue && spec.Pos() == declared[i].Pos() {
				return spec.Values[0].(*ast.CompositeLit).Elts
			}
		}
	}
	return nil
}

// schema is the part of a JSON schema that names values.
type schema struct {
	Properties map[string]schema `json:"properties"`
	Items      *schema           `json:"items"`
}

func helmValues(t *testing.T) []string {
	text, err := os.ReadFile(filepath.Join(root, "packaging/helm/values.schema.json"))
	must(t, err)
	var values schema
	must(t, json.Unmarshal(text, &values))
	return values.paths("helm: ")
}

func (s schema) paths(prefix string) (lines []string) {
	for name, inner := range s.Properties {
		path := prefix + "." + name
		lines = append(lines, path)
		lines = append(lines, inner.paths(path)...)
	}
	if s.Items != nil {
		lines = append(lines, s.Items.paths(prefix+"[]")...)
	}
	return lines
}
