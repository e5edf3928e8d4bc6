package surface

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/rmr-nbd/rmr/"
)

// eachSource visits the files of all build tags, without their types.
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

// program has the types of all that the commands are built from.
type program struct {
	public []*types.Package
	// private holds the packages outside pkg/, by their folders.
	private   map[string]*types.Package
	files     []*ast.File // of those
	info      *types.Info
	positions *token.FileSet
}

type listedPackage struct {
	ImportPath, Dir, Export string
	GoFiles                 []string
}

func loadProgram(t *testing.T) *program {
	listed := listPackages(t)
	exports := map[string]string{}
	for _, l := range listed {
		exports[l.ImportPath] = l.Export
	}
	positions := token.NewFileSet()
	compiled := importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	p := &program{private: map[string]*types.Package{}, info: &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}, positions: positions}
	for _, l := range listed {
		dir, ours := strings.CutPrefix(l.ImportPath, module)
		switch {
		case isPublic(dir):
			imported, err := compiled.Import(l.ImportPath)
			must(t, err)
			p.public = append(p.public, imported)
		case ours && !strings.HasPrefix(dir, "pkg/"):
			files := l.parse(t, positions)
			checked, err := (&types.Config{Importer: compiled}).Check(l.ImportPath, positions, files, p.info)
			must(t, err)
			p.private[dir] = checked
			p.files = append(p.files, files...)
		}
	}
	return p
}

func isPublic(dir string) bool {
	return strings.HasPrefix(dir, "pkg/") && !strings.Contains(dir, "/internal/")
}

func listPackages(t *testing.T) (listed []listedPackage) {
	out := goTool(t, "list", "-deps", "-export", "-json=ImportPath,Dir,Export,GoFiles", "./cmd/...")
	for stream := json.NewDecoder(bytes.NewReader(out)); stream.More(); {
		var l listedPackage
		must(t, stream.Decode(&l))
		listed = append(listed, l)
	}
	return listed
}

func (l listedPackage) parse(t *testing.T, positions *token.FileSet) (files []*ast.File) {
	for _, name := range l.GoFiles {
		file, err := parser.ParseFile(positions, filepath.Join(l.Dir, name), nil, parser.SkipObjectResolution)
		must(t, err)
		files = append(files, file)
	}
	return files
}

// declared returns the names at the top of a private package. A package that is gone has
// none, so that its lines are reported as missing.
func (p *program) declared(dir string) (all []types.Object) {
	if pkg := p.private[dir]; pkg != nil {
		for _, name := range pkg.Scope().Names() {
			all = append(all, pkg.Scope().Lookup(name))
		}
	}
	return all
}

func goTool(t *testing.T, args ...string) []byte {
	var complaint strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Dir = root
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v: %s", args[0], err, &complaint)
	}
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
