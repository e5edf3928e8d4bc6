package main

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"testing"
)

// paste gives the shell the command that a message suggests.
func (r *rig) paste(message, words string) {
	r.Helper()
	hint := regexp.MustCompile("`(rmr-stord " + words + " [^`]*)`").FindStringSubmatch(message)
	if hint == nil {
		r.Fatalf("no %s is suggested in\n%s", words, message)
	}
	shell := exec.CommandContext(r.ctx, "sh", "-c", hint[1]+" --yes")
	shell.Dir = r.TempDir()
	shell.Env = r.command().Env
	if out, err := shell.CombinedOutput(); err != nil {
		r.Fatalf("%s: %v\n%s", hint[1], err, out)
	}
}

func (r *rig) isGone(name string) {
	r.Helper()
	if _, err := os.Stat(r.path(name)); !errors.Is(err, fs.ErrNotExist) {
		r.Fatalf("%s is still there: %v", name, err)
	}
}

func TestHintsCanBePasted(t *testing.T) {
	r := newRig(t)
	r.run("store add vol it's/vol.rmr --dir it's", 0)
	r.run("status --dir it's", 1, "`rmr-stord serve --dir '")
	r.run("store remove vol --dir it's", 0)
	r.paste(r.run("store list --dir it's", 0), "store add")
	r.paste(r.run("store add vol other.img --dir it's", 1), "store remove")

	r.run("store add vol it's/vol.rmr --dir it's", 0)
	r.paste(r.run("store remove vol --dir it's", 0), "store wipe")
	r.isGone("it's/vol.rmr")
}

func TestRemoveOfAFileThatIsGone(t *testing.T) {
	r := newRig(t)
	r.run("store add vol vol.img", 0)
	r.must(os.Remove(r.path("vol.img")))
	r.run("store remove vol", 0, "vol.img does not exist, so there is nothing to wipe")
}

func TestWipeSaysThatAFileStays(t *testing.T) {
	r := newRig(t)
	r.run("store add vol vol.img", 0)
	r.run("store wipe vol.img --yes", 0, "stays as a file of zeros; delete it")

	r.run("store add vol other/vol.rmr --dir other", 0)
	r.run("store remove vol --dir other", 0)
	r.paste(r.run("store wipe other/vol.rmr --yes", 0, "stays as a file of zeros, which blocks"), "store wipe")
	r.isGone("other/vol.rmr")
}
