//go:build kubernetes

package kubernetes

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// workVariable tells the second run, inside the namespaces, where its folder is.
const workVariable = "RMR_KUBERNETES_WORK"

var work = os.Getenv(workVariable)

// tools is where scripts/kubernetes-tools puts things.
var tools = func() string {
	cache, _ := os.UserCacheDir()
	return filepath.Join(cache, "rmr-tools", "kubernetes")
}()

func TestMain(m *testing.M) {
	if work != "" {
		os.Exit(m.Run())
	}
	if err := runIsolated(); err != nil {
		fmt.Fprintln(os.Stderr, "kubernetes:", err)
		os.Exit(1)
	}
}

// runIsolated runs the tests again in namespaces of their own. Their network has no way out, and
// no process or mount outlasts them.
func runIsolated() error {
	if os.Geteuid() != 0 {
		return errors.New("these tests make a network of their own; run them as root")
	}
	dir, err := os.MkdirTemp("", "k8s")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := buildCommands(dir + "/bin"); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	path := []string{tools + "/bin", tools + "/conda/bin", tools + "/debian/usr/bin", os.Getenv("PATH")}
	cmd := exec.Command("unshare", append([]string{"--net", "--pid", "--mount-proc", "--kill-child", self}, os.Args[1:]...)...)
	cmd.Env = append(os.Environ(), workVariable+"="+dir, "PATH="+strings.Join(path, ":"))
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}
