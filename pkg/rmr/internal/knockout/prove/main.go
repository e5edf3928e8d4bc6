// Prove shows that the simulator can fail. It builds the simulator with the
// switches of package knockout, turns one clause of the replication rules off at a
// time, and exits with 1 unless each is caught. Run it from the root of the repository.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
)

func main() {
	n := flag.Int("n", 20000, "the most schedules to play for each knock-out")
	only := flag.String("run", "", "only the knock-outs whose names match this expression")
	flag.Parse()
	if err := run(*n, *only); err != nil {
		fmt.Fprintln(os.Stderr, "knockout:", err)
		os.Exit(1)
	}
}

func run(n int, only string) error {
	match, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "knockout")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	simulator := filepath.Join(dir, "simulate")
	if out, err := exec.Command("go", "build", "-tags", "knockout", "-o", simulator, "./internal/sim/cmd/simulate").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	tried, missed := 0, 0
	for _, rule := range knockout.Rules {
		if !match.MatchString(string(rule)) {
			continue
		}
		tried++
		verdict, err := try(simulator, rule, n)
		if err != nil {
			missed++
			verdict = "NOT CAUGHT: " + err.Error()
		}
		fmt.Printf("%-52s %.150s\n", rule, verdict)
	}
	if missed > 0 || tried == 0 {
		return fmt.Errorf("%d of %d knock-outs were not caught", missed, tried)
	}
	fmt.Printf("all %d knock-outs were caught\n", tried)
	return nil
}

// Only a broken promise counts, not a crash or a hang.
var caught = regexp.MustCompile(`(?m)^seed \d+ FAILED: (\S+: )*(P\d: |sector |too slow: ).*`)

var failedSeed = regexp.MustCompile(`(?m)^seed (\d+) FAILED`)

// maxCrashes is how many schedules may fail in another way before a promise is seen to break.
const maxCrashes = 3

func try(simulator string, rule knockout.Rule, n int) (verdict string, err error) {
	first := 1
	for crashes := 0; ; crashes++ {
		out, err := play(simulator, rule, first, n)
		if err == nil {
			return "", fmt.Errorf("%d schedules passed", n)
		}
		if verdict := caught.FindString(out); verdict != "" {
			return strings.Replace(verdict, " FAILED", "", 1), nil
		}
		seed := failedSeed.FindStringSubmatch(out)
		if seed == nil || crashes == maxCrashes {
			return "", fmt.Errorf("%w: %s", err, out)
		}
		last, _ := strconv.Atoi(seed[1]) // it is all digits
		first = last + 1
	}
}

func play(simulator string, rule knockout.Rule, first, n int) (output string, err error) {
	cmd := exec.Command(simulator, "-quiet", "-safety", "-seed", strconv.Itoa(first), "-n", strconv.Itoa(n))
	if slices.Contains(knockout.SnapshotRules, rule) {
		cmd.Args = append(cmd.Args, "-snapshots")
	}
	if slices.Contains(knockout.HostRules, rule) {
		cmd.Args = append(cmd.Args, "-hosts")
	}
	cmd.Env = append(os.Environ(), knockout.Variable+"="+string(rule))
	out, err := cmd.CombinedOutput()
	return string(out), err
}
