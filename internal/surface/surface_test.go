package surface

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const root = "../.."

var update = flag.Bool("update", false, "add what is new to surface.txt")

func TestSurfaceIsOnRecord(t *testing.T) {
	var now []string
	eachSource(t, func(dir string, file *ast.File) {
		if strings.HasPrefix(dir, "pkg/") && !strings.Contains(dir, "/internal/") {
			now = append(now, api(dir, file)...)
		}
		if !strings.HasPrefix(dir, "internal/") || slices.Contains([]string{"gateway", "stord", "doctor", "cli"}, strings.Split(dir, "/")[1]) {
			now = append(now, tags(dir, file)...)
		}
	})
	bin := t.TempDir()
	if out, err := exec.Command("go", "build", "-C", root, "-o", bin, "./cmd/...").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	now = slices.Concat(now, commands(t, bin, "rmr-nbd"), commands(t, bin, "rmr-stord"), commands(t, bin, "rmr-csi"))
	slices.Sort(now)
	now = slices.Compact(now)

	text, err := os.ReadFile("surface.txt")
	if err != nil {
		t.Fatal(err)
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, line := range recorded {
		if !slices.Contains(now, line) {
			t.Errorf("gone or changed, which breaks users: %s", line)
		}
	}
	if *update && !t.Failed() {
		if err := os.WriteFile("surface.txt", []byte(strings.Join(now, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range now {
		if !slices.Contains(recorded, line) {
			t.Errorf("new; if it is to stay for ever, run this test with -update: %s", line)
		}
	}
}

// layers go from top to bottom. A package may import only those in its own or a lower one.
var layers = []string{"cmd/", "internal/", "pkg/nbd", "pkg/rmr", "pkg/rtrs", "pkg/ibverbs", "pkg/bitmap", "pkg/sched", "pkg/internal/", protocolNumbers}

// protocolNumbers is the lowest layer. It is outside pkg/internal only so that internal/ can import it too.
const protocolNumbers = "internal/nbdproto"

func TestImportsPointDown(t *testing.T) {
	layer := func(dir string) int {
		if dir == protocolNumbers {
			return slices.Index(layers, dir)
		}
		return slices.IndexFunc(layers, func(prefix string) bool { return strings.HasPrefix(dir, prefix) })
	}
	strangers := [][2]string{{"pkg/nbd", "pkg/rmr"}, {"pkg/nbd", "pkg/rtrs"}, {"pkg/rmr", "pkg/ibverbs"}}
	seen := 0
	eachSource(t, func(dir string, file *ast.File) {
		for _, spec := range file.Imports {
			path, _ := strconv.Unquote(spec.Path.Value)
			if path == "C" && dir != "pkg/ibverbs" {
				t.Errorf("%s uses cgo", dir)
			}
			if to, ours := strings.CutPrefix(path, "github.com/rmr-nbd/rmr/"); ours {
				seen++
				if layer(dir) < 0 || layer(to) < layer(dir) || slices.Contains(strangers, [2]string{layers[layer(dir)], layers[layer(to)]}) {
					t.Errorf("%s imports %s", dir, to)
				}
			}
		}
	})
	if seen == 0 {
		t.Error("no import was looked at")
	}
}

func eachSource(t *testing.T, visit func(dir string, file *ast.File)) {
	for _, top := range []string{"cmd", "internal", "pkg"} {
		err := fs.WalkDir(os.DirFS(root), top, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "/testdata/") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, path), nil, parser.SkipObjectResolution)
			if err == nil {
				visit(filepath.Dir(path), file)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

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

var (
	commandLine = regexp.MustCompile(`(?m)^   ([a-z-]+)  `)
	flagLine    = regexp.MustCompile(`(?m)^   (--[a-z-]+)`)
)

// commands lists a command's flags, and all below it, from its help.
func commands(t *testing.T, bin string, words ...string) []string {
	help, err := exec.Command(filepath.Join(bin, words[0]), append(slices.Clone(words[1:]), "--help")...).Output()
	if err != nil {
		t.Fatalf("%v: %v", words, err)
	}
	name := "command: " + strings.Join(words, " ")
	lines := []string{name}
	above, options, _ := strings.Cut(string(help), "OPTIONS:\n")
	for _, m := range flagLine.FindAllStringSubmatch(options, -1) {
		if m[1] != "--help" {
			lines = append(lines, name+" "+m[1])
		}
	}
	_, list, _ := strings.Cut(above, "COMMANDS:\n")
	for _, m := range commandLine.FindAllStringSubmatch(list, -1) {
		lines = append(lines, commands(t, bin, append(slices.Clone(words), m[1])...)...)
	}
	return lines
}
