package rig

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// Process is a program that runs in the background.
type Process struct {
	Started time.Time

	rig  *Rig
	name string
	log  string
	cmd  *exec.Cmd
	done chan struct{}
}

// Start runs a program until it is stopped or the test ends. A failed test shows the end of its output.
func (r *Rig) Start(argv ...string) *Process {
	r.T.Helper()
	p := &Process{rig: r, name: strings.Join(argv, " "), cmd: r.command(context.Background(), argv), done: make(chan struct{})}
	p.log = r.Path(unique(filepath.Base(argv[0])+"-") + ".log")
	log, err := os.Create(p.log)
	r.Must(err)
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr, p.Started = log, log, time.Now()
	r.Must(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // Wait reports the status.
		close(p.done)
	}()
	r.T.Cleanup(func() {
		if r.T.Failed() {
			lines := strings.SplitAfter(p.Log(), "\n")
			r.T.Logf("%s (pid %d):\n%s", p.name, p.PID(), strings.Join(lines[max(0, len(lines)-40):], ""))
		}
		p.Kill()
	})
	return p
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether it has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal does nothing to a process that has exited.
func (p *Process) Signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

// Freeze stops the process where it is; its sockets stay open.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Kill ends the process as a crash would.
func (p *Process) Kill() {
	p.rig.T.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Stop ends the process in order, and demands success.
func (p *Process) Stop() {
	p.rig.T.Helper()
	p.Signal(syscall.SIGTERM)
	p.Expect(0, "")
}

// Wait returns the exit status, or -1 after a fatal signal.
func (p *Process) Wait() int {
	p.rig.T.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.rig.T.Fatalf("%s does not exit", p.name)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Expect waits for an exit with that status, after output that matches pattern.
func (p *Process) Expect(status int, pattern string) {
	p.rig.T.Helper()
	if got := p.Wait(); got != status || p.Count(pattern) == 0 {
		p.rig.T.Fatalf("%s: status %d, want %d and output that matches %q", p.name, got, status, pattern)
	}
}

// Log is all that the process has printed.
func (p *Process) Log() string {
	p.rig.T.Helper()
	text, err := os.ReadFile(p.log)
	p.rig.Must(err)
	return string(text)
}

// Count says how often the output matches pattern.
func (p *Process) Count(pattern string) int {
	return len(regexp.MustCompile(pattern).FindAllStringIndex(p.Log(), -1))
}

// Await waits for output that matches pattern, and returns the match and its groups.
func (p *Process) Await(pattern string) []string {
	p.rig.T.Helper()
	return p.AwaitAfter(0, pattern)
}

// AwaitAfter is Await for the output beyond the first skip bytes.
func (p *Process) AwaitAfter(skip int, pattern string) (match []string) {
	p.rig.T.Helper()
	re := regexp.MustCompile(pattern)
	poll(10*time.Millisecond, func() bool {
		running := p.Running()
		match = re.FindStringSubmatch(p.Log()[skip:])
		return match != nil || !running
	})
	if match == nil {
		p.rig.T.Fatalf("%s never printed %q", p.name, pattern)
	}
	return match
}

// Stutter freezes the process for a while in every period, until end is called or the test ends.
func (p *Process) Stutter(frozen, period time.Duration) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	sleep := func(d time.Duration) {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			p.Freeze()
			sleep(frozen)
			p.Thaw()
			sleep(period - frozen)
		}
	}()
	end = func() {
		cancel()
		<-done
	}
	p.rig.T.Cleanup(end)
	return end
}
