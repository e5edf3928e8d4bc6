package stord

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func TestListenAddrs(t *testing.T) {
	keys := new(rtrs.Keyring)
	for _, tc := range []struct {
		cfg          Config
		listen, want string
	}{
		{Config{}, "", "tcp://127.0.0.1:1234"},
		{Config{Insecure: true}, "", ":1234"},
		{Config{Keys: keys}, "", ":1234"},
		{Config{}, "localhost:1,[::1]:2,tcp://127.0.0.9", "tcp://127.0.0.1:1,tcp://[::1]:2,tcp://127.0.0.9:1234"},
		{Config{Keys: keys}, "rdma://192.0.2.1", "rdma://192.0.2.1:1234"},
		{Config{}, ":1", ""},
		{Config{}, "0.0.0.0", ""},
		{Config{}, "127.0.0.1,192.0.2.1", ""},
		{Config{}, "host.example", ""},
		{Config{}, "rdma://127.0.0.1", ""},
	} {
		if tc.listen != "" {
			tc.cfg.Listen, _ = rtrs.ParsePaths(tc.listen)
		}
		got, err := tc.cfg.listenAddrs()
		if rtrs.FormatPaths(got) != tc.want || errors.Is(err, ErrExposed) != (tc.want == "") {
			t.Errorf("%q: got %v, %v; want %q", tc.listen, got, err, tc.want)
		}
	}
}

func TestOneDaemonForEachFolder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	alias := r.cfg
	alias.Dir = r.elsewhere("alias")
	r.must(os.Symlink(r.cfg.Dir, alias.Dir))
	_, err := Start(alias)
	r.refused(err, fmt.Sprintf("another rmr-stord (pid %d)", os.Getpid()))
	status, err := Admin{folder(alias.Dir)}.Status(r.ctx)
	if err != nil || status.Dir != r.cfg.Dir {
		t.Fatalf("got %+v, %v", status, err)
	}
}

func TestStatusMetricsAndPaths(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.Metrics = metrics.Addr{HostPort: "127.0.0.1:0"}
	r.cfg.Version = "2.0"
	r.cfg.Zone = "rack-1"
	r.start()
	r.create("vol")
	p := r.open("vol")
	defer p.Close()
	response, err := http.Get("http://" + r.daemon.metrics.Addr().String() + "/metrics")
	r.must(err)
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	for _, line := range []string{
		`rmr_store_written_bytes_total{pool="vol"} 3`, `rmr_store_state{pool="vol",state="complete"} 1`,
		`rmr_store_held{pool="vol"} 1`, `rmr_store_dirty_bytes{pool="vol"} 0`, `rmr_path_up{direction="in",path="tcp://gw@`,
		`rmr_node_info{version="2.0",zone="rack-1"} 1`, "\nrmr_node_total_bytes ", "\nrmr_node_free_bytes ", "\nrmr_node_used_bytes ",
		"\nrmr_node_promised_bytes ", `rmr_store_used_bytes{pool="vol"} `,
	} {
		if !strings.Contains(string(page), line) {
			t.Errorf("no %s in\n%s", line, page)
		}
	}

	r.must(r.admin.ResetStats(r.ctx))
	if s := r.store("vol"); s.WrittenBytes != 0 {
		t.Errorf("after a reset: %+v", s)
	}
	r.refused(r.admin.Disconnect(r.ctx, "nope"), "tcp://gw@")
	r.eventually("a path to drop", func() bool {
		paths := r.daemon.Status().Paths
		if len(paths) != 1 || r.admin.Disconnect(r.ctx, paths[0].Name) != nil {
			return false
		}
		r.eventually("another path", func() bool {
			now := r.daemon.Status().Paths
			return len(now) == 1 && now[0].Name != paths[0].Name
		})
		return true
	})
}

type stuckDisk struct {
	node.Disk
	stuck *atomic.Bool
	freed <-chan struct{}
}

func (d stuckDisk) Sync() error {
	if d.stuck.Load() {
		<-d.freed
	}
	return d.Disk.Sync()
}

func TestCloseLeavesAStuckDiskBehind(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var stuck atomic.Bool
	freed := make(chan struct{})
	r.cfg.StopTimeout = 50 * time.Millisecond
	r.cfg.wrap = func(d node.Disk) node.Disk { return stuckDisk{d, &stuck, freed} }
	r.start()
	r.create("vol")
	p := r.open("vol")
	defer p.Close()
	_, err := p.WriteAt([]byte("unflushed"), 0)
	r.must(err)
	stuck.Store(true)
	d := r.daemon
	r.daemon = nil
	r.refused(d.Close(), "gave up waiting for "+r.path("vol.rmr"))
	close(freed)
	r.eventually("the stop's end", func() bool {
		d.catalog.change.Lock()
		defer d.catalog.change.Unlock()
		return d.catalog.readOnly
	})
}

func TestAStuckPlaceCostsOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		freed := make(chan struct{})
		var looks atomic.Int32
		s := prober{read: func(path string, _ map[fileID]string, _ probe) probe {
			if path == "/stuck" {
				looks.Add(1)
				<-freed
			}
			return probe{}
		}}
		began, places := time.Now(), []string{"/stuck", "/good"}
		for range 3 {
			if got := s.probeAll("/", places, nil, true); !errors.Is(got["/stuck"].err, errNoAnswer) || got["/good"].err != nil {
				t.Errorf("got %+v", got)
			}
		}
		if time.Since(began) != diskPatience || looks.Load() != 1 {
			t.Errorf("%d looks in %v", looks.Load(), time.Since(began))
		}
		close(freed)
		synctest.Wait()
		if got := s.probeAll("/", places, nil, false); got["/stuck"].err != nil {
			t.Errorf("got %+v", got)
		}
	})
}
