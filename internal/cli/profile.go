package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"runtime/trace"

	urfave "github.com/urfave/cli/v2"
)

// ProfileFlags are hidden, and for tuning. --cpu-profile FILE costs little. --profiles DIR
// slows the process down, and writes trace.out with CPU samples, mutex.prof and block.prof.
func ProfileFlags() []urfave.Flag {
	return []urfave.Flag{
		&urfave.StringFlag{Name: "cpu-profile", Hidden: true},
		&urfave.StringFlag{Name: "profiles", Hidden: true},
	}
}

// StartProfile profiles the process until stop, if one of [ProfileFlags] was given.
func StartProfile(c *urfave.Context) (stop func(), err error) {
	switch {
	case c.IsSet("profiles"):
		stop, err = startAllProfiles(c.String("profiles"))
	case c.IsSet("cpu-profile"):
		stop, err = startCPUProfile(c.String("cpu-profile"))
	default:
		stop = func() {}
	}
	if err != nil {
		return nil, Usagef("cannot profile: %w", err)
	}
	return stop, nil
}

func startCPUProfile(path string) (stop func(), err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		file.Close()
		return nil, err
	}
	return func() {
		pprof.StopCPUProfile()
		file.Close()
	}, nil
}

func startAllProfiles(dir string) (stop func(), err error) {
	events, err := os.Create(filepath.Join(dir, "trace.out"))
	if err != nil {
		return nil, err
	}
	if err := trace.Start(events); err != nil {
		events.Close()
		return nil, err
	}
	stopTrace := func() {
		trace.Stop()
		events.Close()
	}
	stopCPU, err := startCPUProfile(filepath.Join(dir, "cpu.prof"))
	if err != nil {
		stopTrace()
		return nil, err
	}
	runtime.SetMutexProfileFraction(1)
	runtime.SetBlockProfileRate(1)
	return func() {
		stopCPU()
		stopTrace()
		err := errors.Join(writeProfile(dir, "mutex"), writeProfile(dir, "block"))
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}, nil
}

func writeProfile(dir, name string) error {
	file, err := os.Create(filepath.Join(dir, name+".prof"))
	if err != nil {
		return err
	}
	defer file.Close()
	return pprof.Lookup(name).WriteTo(file, 0)
}
