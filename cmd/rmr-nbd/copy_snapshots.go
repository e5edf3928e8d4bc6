package main

import (
	"context"
	"fmt"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/nbdclient"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// remoteSnapshots is the [rmr.SnapshotSet] of a pool that a gateway holds.
type remoteSnapshots struct {
	gateway gateway.Remote
	conns   []*nbdclient.Conn
}

func (s *remoteSnapshots) Snapshots(ctx context.Context) ([]rmr.SnapshotInfo, error) {
	return gateway.ListSnapshots.Call(ctx, s.gateway.Socket, control.None{}, nil)
}

func (s *remoteSnapshots) SnapshotData(ctx context.Context, name string) (rmr.CopySource, error) {
	conn, err := s.connect(ctx, name, nbdclient.Allocation)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (s *remoteSnapshots) SnapshotChanges(ctx context.Context, older, newer string) (rmr.ChangeMap, error) {
	conn, err := s.connect(ctx, newer, nbdclient.DirtyBitmap+older)
	if err != nil {
		return nil, err
	}
	return conn.Dirty, nil
}

func (s *remoteSnapshots) connect(ctx context.Context, name, metadata string) (*nbdclient.Conn, error) {
	sock, err := gateway.ReadSnapshot.Open(ctx, s.gateway.Socket, name)
	if err != nil {
		return nil, explainOldGateway(s.gateway, "snapshots", err)
	}
	export := gateway.SnapshotExportName(s.gateway.Status.Pool, name)
	conn, err := nbdclient.Connect(ctx, sock, nbdclient.Options{Export: export, Context: metadata})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", export, err)
	}
	s.conns = append(s.conns, conn)
	return conn, nil
}

func (s *remoteSnapshots) close() {
	for _, conn := range s.conns {
		conn.Close()
	}
}

// fetchSource looks up a snapshot that is to be copied, and warns if it cannot be relied on.
func fetchSource(c *urfave.Context, r gateway.Remote, name string) (rmr.SnapshotInfo, error) {
	info, err := fetchSnapshot(c, r, name)
	if err != nil {
		return info, err
	}
	if info.State != rmr.SnapshotReady {
		warnOf(c, r.Status.Pool, fmt.Sprintf("snapshot %s is %s", name, info.State))
	}
	return info, nil
}

// snapshotIdentity tells a snapshot from those of its name in other pools, and at other times.
func snapshotIdentity(pool rmr.ID, s rmr.SnapshotInfo) string {
	return fmt.Sprintf("%s@%s %s", pool, s.Name, s.Created.UTC().Format(time.RFC3339Nano))
}
