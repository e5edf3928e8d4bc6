package surface

import (
	"fmt"
	"go/ast"
	"go/types"
	"slices"
	"strings"
)

func typeList(fields *ast.FieldList) string {
	var all []string
	for i := 0; fields != nil && i < len(fields.List); i++ {
		for range max(1, len(fields.List[i].Names)) {
			all = append(all, types.ExprString(fields.List[i].Type))
		}
	}
	return "(" + strings.Join(all, ", ") + ")"
}

// api lists a file's exported names with their types, and without the names of parameters.
func api(dir string, file *ast.File) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, dir+": "+fmt.Sprintf(format, args...)) }
	describe := func(e ast.Expr) string {
		if f, ok := e.(*ast.FuncType); ok {
			return "func" + typeList(f.Params) + " " + typeList(f.Results)
		}
		return types.ExprString(e)
	}
	members := func(owner string, fields *ast.FieldList) {
		for _, f := range fields.List {
			if embedded := types.ExprString(f.Type); len(f.Names) == 0 && ast.IsExported(embedded[strings.LastIndexAny(embedded, "*.")+1:]) {
				add("%s embeds %s", owner, embedded)
			}
			for _, name := range f.Names {
				if name.IsExported() {
					add("%s.%s %s", owner, name, describe(f.Type))
				}
			}
		}
	}
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.FuncDecl:
			if n.Name.IsExported() && n.Recv == nil {
				add("%s %s", n.Name, describe(n.Type))
			} else if n.Name.IsExported() && ast.IsExported(strings.TrimLeft(typeList(n.Recv), "(*")) {
				add("%s.%s %s", typeList(n.Recv), n.Name, describe(n.Type))
			}
		case *ast.ValueSpec:
			for _, name := range n.Names {
				if name.IsExported() {
					add("%s", name)
				}
			}
		case *ast.TypeSpec:
			if !n.Name.IsExported() {
				break
			}
			switch t := n.Type.(type) {
			case *ast.StructType:
				add("type %s struct", n.Name)
				members(n.Name.Name, t.Fields)
			case *ast.InterfaceType: // a new method would break those who implement it
				add("type %s interface of %d", n.Name, len(t.Methods.List))
				members(n.Name.Name, t.Methods)
			default:
				add("type %s %s", n.Name, describe(t))
			}
		default:
			return true
		}
		return false
	})
	return lines
}

// apiTraits lists what a program can rely on although no declaration says it: the values of
// an enumeration, and that == compares a struct.
func (p *program) apiTraits() (lines []string) {
	for _, pkg := range p.public {
		dir := strings.TrimPrefix(pkg.Path(), module)
		for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !ast.IsExported(name) }) {
			switch object := pkg.Scope().Lookup(name).(type) {
			case *types.Const:
				if _, isEnumerated := object.Type().(*types.Named); isEnumerated {
					lines = append(lines, fmt.Sprintf("%s: %s = %s", dir, name, object.Val()))
				}
			case *types.TypeName:
				if hasExportedField(object.Type()) && types.Comparable(object.Type()) {
					lines = append(lines, fmt.Sprintf("%s: type %s is comparable", dir, name))
				}
			}
		}
	}
	return lines
}

func hasExportedField(t types.Type) bool {
	s, isStruct := t.Underlying().(*types.Struct)
	return isStruct && slices.ContainsFunc(slices.Collect(s.Fields()), (*types.Var).Exported)
}
