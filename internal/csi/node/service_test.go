package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// A plugin resumes the devices of an earlier release from text such as this.
const recordText = `{"pool":"vol","id":"01000000000000000000000000000000","attachment":18446744073709551615,` +
	`"members":"rdma://10.0.0.1:7000,tcp://10.0.1.1:7000","transport":"rdma","staging_path":"/staged","block":true,` +
	`"shared":true,"read_only":true,"staged":true,"targets":{"/target":true},"has_loop":true}`

func TestRecordsKeepTheirForm(t *testing.T) {
	rs, err := openRecords(t.Context(), t.TempDir(), zerolog.Nop())
	check(t, err)
	defer rs.close()
	check(t, os.WriteFile(rs.path("vol"), []byte(recordText), 0o600))
	paths, err := rtrs.ParsePaths("rdma://10.0.0.1:7000,tcp://10.0.1.1:7000")
	check(t, err)
	want := &record{
		Pool: "vol", ID: rmr.ID{1}, Attachment: 1<<64 - 1, Members: [][]rtrs.Addr{paths}, Transport: rtrs.SchemeRDMA,
		mode: mode{"/staged", true, true, true}, Staged: true, Targets: map[string]bool{"/target": true}, HasLoop: true,
	}
	for range 2 {
		got, err := rs.of(csi.VolumeID{Pool: "vol", ID: rmr.ID{1}})
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v and %v, want %+v", got, err, want)
		}
		check(t, rs.write(got))
	}
	if other, err := rs.of(csi.VolumeID{Pool: "vol", ID: rmr.ID{2}}); other != nil || err != nil {
		t.Errorf("another pool of that name has %+v and %v", other, err)
	}
}

func TestAStartAfterAReboot(t *testing.T) {
	t.Setenv("RMR_RUN_DIR", t.TempDir())
	config := Config{StateDir: t.TempDir(), NodeID: "a"}
	for name, text := range map[string]string{"vol.json": recordText, "torn.json": "", "notes": ""} {
		check(t, os.WriteFile(filepath.Join(config.StateDir, name), []byte(text), 0o600))
	}
	s, err := Start(t.Context(), config)
	check(t, err)
	left, err := filepath.Glob(config.StateDir + "/*")
	if !slices.Equal(left, []string{config.StateDir + "/notes"}) {
		t.Errorf("the folder has %v: %v", left, err)
	}

	soon, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := Start(soon, config); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a second plugin did not wait for the first: %v", err)
	}
	s.Close()
	s, err = Start(t.Context(), config)
	check(t, err)
	s.Close()
}

func TestTheKubeletFindsThePlugin(t *testing.T) {
	folder, err := os.MkdirTemp("", "reg") // short, because a socket lives in it
	check(t, err)
	defer os.RemoveAll(folder)
	stop, err := Register(folder, csi.Endpoint{Path: "/plugins/csi.sock"}, zerolog.Nop())
	check(t, err)
	socket := filepath.Join(folder, "csi.rmr-nbd.io-reg.sock")
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	defer conn.Close()
	kubelet := registration.NewRegistrationClient(conn)
	_, err = kubelet.NotifyRegistrationStatus(t.Context(), &registration.RegistrationStatus{Error: "not yet"})
	check(t, err)
	info, err := kubelet.GetInfo(t.Context(), new(registration.InfoRequest))
	check(t, err)
	got := slices.Concat([]string{info.GetType(), info.GetName(), info.GetEndpoint()}, info.GetSupportedVersions())
	if want := []string{"CSIPlugin", "csi.rmr-nbd.io", "/plugins/csi.sock", "1.0.0"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	stop()
	if _, err := os.Stat(socket); err == nil {
		t.Error("the socket has outlived the plugin")
	}
}
