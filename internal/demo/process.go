package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/stord"
)

// process is a storage daemon in a process of its own, so that the user can kill it.
// It prints its port when it listens, and stops when its standard input ends. So it
// never outlives the demo, however that ends.
type process struct {
	pid   int
	port  int
	input io.Closer
	done  chan struct{} // closed when it has exited
}

// startProcess runs a command that calls [ServeMember], and waits until it listens.
func startProcess(argv []string) (*process, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	// Ctrl-C must reach only the gateway, which needs the members for its last flush.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{pid: cmd.Process.Pid, input: input, done: make(chan struct{})}
	if _, err := fmt.Fscanln(output, &p.port); err != nil {
		input.Close()
		_ = cmd.Wait() // It has printed its own error.
		return nil, fmt.Errorf("it did not start (%s)", cmd.ProcessState)
	}
	go func() {
		_ = cmd.Wait() // It has printed its own error, or was killed.
		close(p.done)
	}()
	return p, nil
}

func (p *process) stop() {
	p.input.Close()
	<-p.done
}

// ServeMember is the whole work of a member's process. It listens on the port that it had last, if that is free.
func ServeMember(ctx context.Context, dir string, log zerolog.Logger) error {
	port := lastPort(dir)
	daemon, err := stord.Start(stord.Config{Dir: dir, Log: log, Listen: loopback(port)})
	if err != nil && port != 0 {
		daemon, err = stord.Start(stord.Config{Dir: dir, Log: log, Listen: loopback(0)})
	}
	if err != nil {
		return err
	}
	fmt.Println(daemon.Addrs()[0].Port)

	ctx, stop := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
		stop()
	}()
	<-ctx.Done()
	return daemon.Close()
}
