package surface

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// tags lists a file's JSON fields and config keys.
func tags(dir string, file *ast.File) (lines []string) {
	owner := ""
	ast.Inspect(file, func(n ast.Node) bool {
		if spec, ok := n.(*ast.TypeSpec); ok {
			owner = spec.Name.Name
		}
		if f, ok := n.(*ast.Field); ok && f.Tag != nil {
			for _, kind := range []string{"json", "toml"} {
				if name, _, _ := strings.Cut(reflect.StructTag(strings.Trim(f.Tag.Value, "`")).Get(kind), ","); name != "" && name != "-" && (kind == "toml" || ast.IsExported(owner)) {
					lines = append(lines, fmt.Sprintf("%s: %s %s.%s", kind, dir, owner, name))
				}
			}
		}
		return true
	})
	return lines
}

// showsTags reports whether the tags of a package are those of a command's output or of a config file.
func showsTags(dir string) bool {
	inner, isInternal := strings.CutPrefix(dir, "internal/")
	top, _, _ := strings.Cut(inner, "/")
	return !isInternal || slices.Contains([]string{"gateway", "stord", "doctor", "cli"}, top)
}

// documents are the types whose JSON one release writes, and the next reads.
var documents = []struct{ label, dir, name string }{
	{"control call", "internal/control", "call"},
	{"control reply", "internal/control", "reply"},
	{"relay step", "internal/control", "step"},
	{"relay result", "internal/control", "stepResult"},
	{"restart holdings", "internal/gateway", "Holdings"},
	{"restart manifest", "internal/gateway/shelf", "manifest"},
	{"stores.json", "internal/stord", "list"},
	{"node lock", "internal/stord", "notice"},
	{"backup label", "internal/rawdisk", "label"},
	{"staged volume", "internal/csi/node", "record"},
}

func (p *program) documents() (lines []string) {
	for _, d := range documents {
		for _, object := range p.declared(d.dir) {
			if object.Name() == d.name {
				lines = append(lines, shape("document: "+d.label+" ", object.Type())...)
			}
		}
	}
	return lines
}

// calls lists the methods and streams of the daemons' control sockets, with their requests and answers.
func (p *program) calls() (lines []string) {
	for source, expr := range p.info.Types {
		kind, isNamed := expr.Type.(*types.Named)
		if !isNamed || expr.Value == nil || kind.TypeArgs().Len() == 0 || kind.Obj().Pkg().Path() != module+"internal/control" {
			continue
		}
		call := fmt.Sprintf("%s: %s", strings.ToLower(kind.Obj().Name()), expr.Value)
		if strings.Contains(p.positions.Position(source.Pos()).Filename, "/internal/stord/") {
			call = "node " + call // Both daemons have a status.
		}
		lines = append(lines, call)
		for i, t := range slices.Collect(kind.TypeArgs().Types()) {
			lines = append(lines, shape(call+[]string{" request", " answer"}[i], t)...)
		}
	}
	return lines
}

// shape lists the path and the kind of each value in a type's JSON. It has no Go names, so those may change.
func shape(path string, t types.Type) []string {
	methods := types.NewMethodSet(types.NewPointer(t))
	switch {
	case methods.Lookup(nil, "MarshalText") != nil:
		return []string{path + " string"}
	case methods.Lookup(nil, "MarshalJSON") != nil:
		return []string{path + " JSON"}
	}
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		return shape(path, t.Elem())
	case *types.Array:
		return shape(path+"[]", t.Elem())
	case *types.Slice:
		if types.Identical(t.Elem(), types.Typ[types.Byte]) {
			return []string{path + " base64"}
		}
		return shape(path+"[]", t.Elem())
	case *types.Map:
		return shape(path+"{}", t.Elem())
	case *types.Struct:
		return fieldShapes(path, t)
	case *types.Basic:
		if t.Info()&types.IsNumeric != 0 {
			return []string{path + " number"}
		}
	}
	return []string{path + " " + t.Underlying().String()}
}

func fieldShapes(path string, s *types.Struct) (lines []string) {
	for i, field := range slices.Collect(s.Fields()) {
		key, _, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get("json"), ",")
		switch {
		case key == "-":
		case key == "" && field.Embedded():
			lines = append(lines, shape(path, field.Type())...)
		case field.Exported():
			lines = append(lines, shape(path+"."+cmp.Or(key, field.Name()), field.Type())...)
		}
	}
	return lines
}
