package style

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

const (
	notADeclaration = "the statement before the semicolon is not a := declaration"
	notAskedAbout   = "the condition uses nothing that is declared before the semicolon"
)

func TestConditionsOnlyAsk(t *testing.T) {
	offences, err := checkTree(os.DirFS("../.."))
	if err != nil {
		t.Fatal(err)
	}
	if len(offences) > 0 {
		t.Errorf("in each of these %d places, move the statement before the semicolon to a line of its own, above the if or switch:\n%s",
			len(offences), strings.Join(offences, "\n"))
	}
}

func TestPlantedStatements(t *testing.T) {
	for statement, want := range map[string]string{
		"if x > 3 {}":                                 "",
		"if err := f(); err != nil {}":                "",
		"if v, ok := m[k]; ok {}":                     "",
		"if s := f(); s.ready {}":                     "",
		"switch v := f(); v {}":                       "",
		"switch v := f(); { case a: ; case v > 3: }":  "",
		"switch v := f(); v.(type) {}":                "",
		"switch v := f(); w := v.(type) {}":           "",
		"if x++; x > 3 {}":                            notADeclaration,
		"if m.f(); ready {}":                          notADeclaration,
		"if a = b; a {}":                              notADeclaration,
		"if c <- 1; ready {}":                         notADeclaration,
		"if a {} else if b += 1; b > 3 {}":            notADeclaration,
		"go func() { if f(); a {} }()":                notADeclaration,
		"switch f(); x {}":                            notADeclaration,
		"switch f(); x.(type) {}":                     notADeclaration,
		"if v := f(); ready { use(v) }":               notAskedAbout,
		"if v := f(); s.v { use(v) }":                 notAskedAbout,
		"switch v := f(); x { case v: }":              notAskedAbout,
		"switch v := f(); { case ready: use(v) }":     notAskedAbout,
		"switch v := f(); v := x.(type) { default: }": notAskedAbout,
	} {
		tree := fstest.MapFS{"a.go": {Data: []byte("package a\nfunc _() { " + statement + " }")}}
		var wanted []string
		if want != "" {
			wanted = []string{"a.go:2: " + want}
		}
		got, err := checkTree(tree)
		if err != nil || !slices.Equal(got, wanted) {
			t.Errorf("%s: got %q and error %v, want %q", statement, got, err, wanted)
		}
	}
}

func TestWhichFilesAreChecked(t *testing.T) {
	bad := &fstest.MapFile{Data: []byte("//go:build guest\npackage a\nfunc _() { if f(); a {} }")}
	tree := fstest.MapFS{
		"new/a.go": bad, "new/a_test.go": bad, "new/testdata/a.go": bad, ".cache/a.go": bad,
		"old/below/a.go": bad,
	}
	want := []string{"new/a.go:3: " + notADeclaration, "old/below/a.go:3: " + notADeclaration}
	if got, err := checkTree(tree); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and error %v, want %q", got, err, want)
	}
	if _, err := checkTree(os.DirFS("misspelt")); err == nil {
		t.Error("a folder that does not exist passes")
	}
}

// checkTree lists the offences in a folder's non-test code, whatever its build tags.
func checkTree(tree fs.FS) ([]string, error) {
	var offences []string
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		hidden := path != "." && strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() && (hidden || entry.Name() == "testdata") {
			return fs.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		found, err := checkFile(tree, path)
		offences = append(offences, found...)
		return err
	})
	return offences, err
}

func checkFile(tree fs.FS, path string) ([]string, error) {
	source, err := fs.ReadFile(tree, path)
	if err != nil {
		return nil, err
	}
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, source, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	var offences []string
	for node := range ast.Preorder(file) {
		if offence := judge(header(node)); offence != "" {
			offences = append(offences, fmt.Sprintf("%s:%d: %s", path, positions.Position(node.Pos()).Line, offence))
		}
	}
	return offences, nil
}

// header returns what an if or switch does first, and what it then asks. A switch without a tag asks its cases.
func header(node ast.Node) (first ast.Stmt, questions []ast.Expr) {
	switch s := node.(type) {
	case *ast.IfStmt:
		return s.Init, []ast.Expr{s.Cond}
	case *ast.SwitchStmt:
		if s.Tag != nil {
			return s.Init, []ast.Expr{s.Tag}
		}
		for _, clause := range s.Body.List {
			questions = append(questions, clause.(*ast.CaseClause).List...)
		}
		return s.Init, questions
	case *ast.TypeSwitchStmt:
		if assignment, ok := s.Assign.(*ast.AssignStmt); ok {
			return s.Init, assignment.Rhs
		}
		return s.Init, []ast.Expr{s.Assign.(*ast.ExprStmt).X}
	}
	return nil, nil
}

// judge is content with one declared variable in the questions, as in `if v, ok := m[k]; ok`.
func judge(first ast.Stmt, questions []ast.Expr) (offence string) {
	if first == nil {
		return ""
	}
	declaration, ok := first.(*ast.AssignStmt)
	if !ok || declaration.Tok != token.DEFINE {
		return notADeclaration
	}
	for _, variable := range declaration.Lhs {
		for _, question := range questions {
			if uses(question, variable.(*ast.Ident).Name) {
				return ""
			}
		}
	}
	return notAskedAbout
}

func uses(question ast.Expr, variable string) bool {
	found := false
	ast.Inspect(question, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.SelectorExpr: // a field of the same name is not the variable
			found = found || uses(n.X, variable)
			return false
		case *ast.Ident:
			found = found || n.Name == variable
		}
		return true
	})
	return found
}
