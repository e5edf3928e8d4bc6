package rig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func mustRun(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	out, err := output(dir, argv...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// newRepository has two commits of a command that prints "old" and then "new".
func newRepository(t *testing.T) (dir, oldCommit string) {
	t.Setenv("GOCACHE", mustRun(t, ".", "go", "env", "GOCACHE"))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	dir = t.TempDir()
	mustRun(t, dir, "git", "init")
	mustRun(t, dir, "go", "mod", "init", "example")
	mustRun(t, dir, "mkdir", "-p", "cmd/age")
	for _, age := range []string{"old", "new"} {
		program := "package main\nimport \"os\"\nfunc main() { os.Stdout.WriteString(\"" + age + "\") }\n"
		if err := os.WriteFile(filepath.Join(dir, "cmd/age/main.go"), []byte(program), 0o644); err != nil {
			t.Fatal(err)
		}
		mustRun(t, dir, "git", "add", ".")
		mustRun(t, dir, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", age)
	}
	return dir, mustRun(t, dir, "git", "rev-parse", "HEAD~")
}

func expectBuild(t *testing.T, repo, revision, want string) {
	t.Helper()
	bin, err := BuildRevision(repo, revision)
	if err != nil {
		t.Fatal(err)
	}
	if got := mustRun(t, bin, "./age"); got != want {
		t.Errorf("revision %s prints %q, want %q", revision, got, want)
	}
}

func expectCure(t *testing.T, repo, revision, cure string) {
	t.Helper()
	if _, err := BuildRevision(repo, revision); err == nil || !strings.Contains(err.Error(), cure) {
		t.Errorf("got %v, want an error that says %q", err, cure)
	}
}

func TestBuildRevision(t *testing.T) {
	repo, old := newRepository(t)
	expectBuild(t, filepath.Join(repo, "cmd"), old, "old")
	expectBuild(t, repo, "HEAD", "new")
	expectBuild(t, repo, "HEAD~", "old")
}

func TestMissingHistoryNamesTheCure(t *testing.T) {
	repo, old := newRepository(t)
	expectCure(t, repo, Release1, "git fetch")

	shallow := t.TempDir()
	mustRun(t, shallow, "git", "clone", "--depth", "1", "file://"+repo, ".")
	expectCure(t, shallow, old, "git fetch --unshallow")
	mustRun(t, shallow, "git", "fetch", "--unshallow")
	expectBuild(t, shallow, old, "old")

	unpacked := t.TempDir()
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(unpacked))
	expectCure(t, unpacked, old, "git clone") // although the cache has it by now
}
