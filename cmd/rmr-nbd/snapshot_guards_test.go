package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/rawdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// fakeCatalog is a gateway that has only a list of snapshots.
type fakeCatalog struct {
	list     []rmr.SnapshotInfo
	attached string
}

// serve returns the context of a command that was given --yes, and the gateway.
func (f *fakeCatalog) serve(t *testing.T) (*urfave.Context, gateway.Remote) {
	t.Helper()
	run, err := os.MkdirTemp("", "run") // short, for the sake of socket paths
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(run) })
	t.Setenv("RMR_RUN_DIR", run)
	mux := new(control.Mux)
	gateway.ListSnapshots.Handle(mux, func(context.Context, control.None, control.Progress) ([]rmr.SnapshotInfo, error) {
		return f.list, nil
	})
	gateway.CreateSnapshot.Handle(mux, f.create)
	gateway.DeleteSnapshot.Handle(mux, f.delete)
	server, err := control.Listen("vol", mux)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	r := gateway.Remote{Socket: server.Socket}
	r.Status.SnapshotSpace = 1
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.Bool("yes", true, "")
	return urfave.NewContext(&urfave.App{Writer: io.Discard, ErrWriter: io.Discard}, flags, nil), r
}

func (f *fakeCatalog) create(_ context.Context, name string, _ control.Progress) (control.None, error) {
	if len(f.list) == rmr.MaxSnapshots {
		return control.None{}, errors.New("too many snapshots")
	}
	f.list = append(f.list, rmr.SnapshotInfo{Name: name})
	return control.None{}, nil
}

func (f *fakeCatalog) delete(_ context.Context, name string, _ control.Progress) (control.None, error) {
	if name == f.attached {
		return control.None{}, fmt.Errorf("snapshot %s %w", name, gateway.ErrSnapshotAttached)
	}
	f.list = slices.DeleteFunc(f.list, func(s rmr.SnapshotInfo) bool { return s.Name == name })
	return control.None{}, nil
}

func TestASeriesGoesOnAtTheMostSnapshots(t *testing.T) {
	const s = series("a")
	first, second, third := s.nameAt(time.Unix(1, 0)), s.nameAt(time.Unix(2, 0)), s.nameAt(time.Unix(3, 0))
	for _, test := range []struct {
		name, attached string
		before, kept   []string
		taken          int
	}{
		{"the oldest goes", "", []string{first, second, third}, []string{second, third}, 1},
		{"an attached one stays", first, []string{first, second, third}, []string{first, third}, 1},
		{"the newest stays", "", []string{first}, []string{first}, 0},
		{"others stay", "", nil, nil, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := &fakeCatalog{list: make([]rmr.SnapshotInfo, rmr.MaxSnapshots), attached: test.attached}
			for i, name := range test.before {
				f.list[i].Name = name
			}
			c, r := f.serve(t)
			err := s.extend(c, r, 3)
			if (err == nil) != (test.taken == 1) {
				t.Fatalf("got the error %v", err)
			}
			list, err := fetchSnapshots(c, r)
			if err != nil {
				t.Fatal(err)
			}
			got := s.names(list)
			if len(list) != rmr.MaxSnapshots || !slices.Equal(got[:len(got)-test.taken], test.kept) {
				t.Errorf("got %v among %d snapshots, want %v and %d more", got, len(list), test.kept, test.taken)
			}
		})
	}
}

func TestADamagedSnapshotOverwritesNoData(t *testing.T) {
	damaged := rmr.SnapshotInfo{Name: "one", Size: 4096, State: rmr.SnapshotDamaged}
	c, r := (&fakeCatalog{list: []rmr.SnapshotInfo{damaged}}).serve(t)
	b := &backup{c: c, gateway: r, newer: damaged}
	// failCopy stands for a copy that meets the unreadable range.
	failCopy := func(held string) string {
		path := filepath.Join(t.TempDir(), "image")
		if err := os.WriteFile(path, []byte(held), 0o600); err != nil {
			t.Fatal(err)
		}
		target, err := rawdisk.OpenTarget(path, damaged.Size, rawdisk.Content{})
		if err != nil {
			t.Fatal(err)
		}
		defer target.Close()
		prepare := func() error { return b.allowOverwrite(target, target.PresentSize()) }
		_, err = runCopy(c, prepare, func(config rmr.CopyConfig) (rmr.CopyResult, error) {
			if err := config.BeforeWrite(); err != nil {
				return rmr.CopyResult{}, err
			}
			return rmr.CopyResult{}, errors.New("unreadable")
		})
		return b.explain(err).Error()
	}
	for held, want := range map[string]string{"a good backup": "nothing was written", "": "unreadable; the snapshot is damaged"} {
		got := failCopy(held)
		if !strings.Contains(got, want) || !strings.Contains(got, "--salvage") || strings.Contains(got, "again") {
			t.Errorf("the target holds %q: got %q", held, got)
		}
	}
}

func TestARollbackNamesADoubtfulSnapshot(t *testing.T) {
	got := rollbackConsequence("vol", rmr.SnapshotInfo{Name: "one", State: rmr.SnapshotDoubtful})
	if !strings.Contains(got, "is doubtful") {
		t.Errorf("got %q", got)
	}
}
