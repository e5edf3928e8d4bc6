package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Release1 is the commit of the first release.
const Release1 = "6db2c25bba84e0c192491d486e6c9ef5d666a31e"

// BuildRevision compiles both commands as they were at a revision of the git
// repository around the folder repo, and returns the folder that holds them.
//
// Sources and commands stay in the user's cache, under rmr-revisions, because
// Go's own cache knows a package by its folder.
func BuildRevision(repo, revision string) (bin string, err error) {
	root, commit, err := findCommit(repo, revision)
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("cannot build revision %s: %w", revision, err)
	}
	dir := filepath.Join(cache, "rmr-revisions", commit)
	if err := buildCommit(root, commit, dir); err != nil {
		return "", fmt.Errorf("cannot build revision %s in %s: %w", revision, dir, err)
	}
	return filepath.Join(dir, "bin"), nil
}

// findCommit returns the top of the repository, and the revision's full hash.
func findCommit(repo, revision string) (root, commit string, err error) {
	root, err = output(repo, "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return "", "", fmt.Errorf("cannot build revision %s without the project's history; install git, and work in a full `git clone`: %w", revision, err)
	}
	commit, err = output(root, "git", "rev-parse", "--verify", "--end-of-options", revision+"^{commit}")
	if err == nil {
		return root, commit, nil
	}
	if shallow, _ := output(root, "git", "rev-parse", "--is-shallow-repository"); shallow == "true" {
		return "", "", fmt.Errorf("cannot build revision %s: %s is a shallow clone; run `git fetch --unshallow`", revision, root)
	}
	return "", "", fmt.Errorf("cannot build revision %s: the history of %s lacks it; check the name, or `git fetch` it from the project's repository", revision, root)
}

// buildCommit holds a lock on dir, since the tests of several packages may run at once.
func buildCommit(root, commit, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	source := filepath.Join(dir, "src")
	if err := extract(root, commit, source); err != nil {
		return err
	}
	_, err = output(source, "env", "GOWORK=off", "go", "build", "-buildvcs=false", "-o", "../bin/", "./cmd/...")
	return err
}

// extract puts a commit's files in the folder source, unless that exists. The
// folder gets its name last, so that an interrupted run leaves no part of a tree there.
func extract(root, commit, source string) error {
	if _, err := os.Stat(source); err == nil {
		return nil
	}
	archive := source + ".tar"
	defer os.Remove(archive)
	if _, err := output(root, "git", "archive", "--output", archive, commit); err != nil {
		return err
	}
	partial := source + ".partial"
	if err := os.MkdirAll(partial, 0o755); err != nil {
		return err
	}
	if _, err := output(partial, "tar", "-xf", archive); err != nil {
		return err
	}
	return os.Rename(partial, source)
}

// output runs a command in a folder. An error holds the command's complaint.
func output(dir string, argv ...string) (string, error) {
	var complaint strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, &complaint)
	}
	return strings.TrimSpace(string(out)), nil
}
