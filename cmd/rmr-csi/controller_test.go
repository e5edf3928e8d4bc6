package main

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/cli"
)

func TestControllerRefusesBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"--member 127.0.0.1":                                           "--endpoint is missing",
		"--endpoint tcp://127.0.0.1:1 --member 127.0.0.1":              "use unix://PATH",
		"--endpoint unix://csi.sock":                                   "--member is missing",
		"--endpoint unix://csi.sock --member 127.0.0.1:0":              "a port other than 0",
		"--endpoint unix://csi.sock --member udp://127.0.0.1":          "unknown transport",
		"--endpoint unix://csi.sock --member 127.0.0.1 --key-file nil": "nil",
	} {
		var out bytes.Buffer
		app := newApp()
		app.ErrWriter = &out
		status := cli.Run(t.Context(), app, strings.Fields("rmr-csi controller "+flags))
		if status != cli.ExitUsage || !strings.Contains(out.String(), want) {
			t.Errorf("%s: got status %d and %q, want %q", flags, status, &out, want)
		}
	}
}

func TestOnlyTheDriverLinksGRPCAndKubernetes(t *testing.T) {
	for program, wanted := range map[string]bool{"rmr-nbd": false, "rmr-stord": false, "rmr-csi": true} {
		packages, err := exec.Command("go", "list", "-deps", "../"+program).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, packages)
		}
		var found []string
		for _, part := range []string{"grpc", "k8s.io", "kubernetes", "container-storage-interface"} {
			if bytes.Contains(packages, []byte(part)) {
				found = append(found, part)
			}
		}
		if (found != nil) != wanted {
			t.Errorf("%s links %q", program, found)
		}
	}
}
