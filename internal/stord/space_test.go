package stord

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

func TestSpaceOfANode(t *testing.T) {
	t.Parallel()
	const size, written = 64 << 20, 4 << 20
	r := newRig(t)
	r.start()
	r.add("spare", r.elsewhere("spare"))
	r.must(r.client.Create(r.ctx, rmr.CreateConfig{Name: "vol", Size: size, Members: r.members()}))
	p := r.open("vol")
	defer p.Close()
	_, err := p.WriteAt(slices.Repeat([]byte{1}, written), 0)
	r.must(err)
	r.must(p.Flush())

	all, err := r.client.List(r.ctx, rmr.ListConfig{Members: r.members()})
	r.must(err)
	if len(all.Pools) != 1 || all.Pools[0].UsedBytes < written || all.Pools[0].UsedBytes > size/2 {
		t.Errorf("the pools are %+v", all.Pools)
	}
	var promised int64
	for _, path := range []string{r.path("vol.rmr"), r.elsewhere("spare")} {
		file, err := os.Stat(path)
		r.must(err)
		promised += file.Size()
	}
	n := all.Nodes[0]
	if n.PromisedBytes != promised || n.UsedBytes < written || n.UsedBytes > size/2 || n.FreeBytes <= 0 || n.FreeBytes > n.TotalBytes-written {
		t.Errorf("the files have %d bytes, and the node says %+v", promised, n)
	}
	if got := fmt.Sprint(n.Pools, n.Labels); got != "[vol] [spare]" {
		t.Errorf("the pools and labels are %s", got)
	}
}

func TestAFileSystemThatHangsIsAskedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var meter spaceMeter
		var calls atomic.Int64
		thawed := make(chan struct{})
		measure := func() (node.Space, error) {
			n := calls.Add(1)
			<-thawed
			return node.Space{Free: n}, nil
		}
		for range 3 {
			if _, err := meter.read(measure); err == nil || !strings.Contains(err.Error(), "check the node's disks") {
				t.Errorf("while it hangs: %v", err)
			}
		}
		close(thawed)
		synctest.Wait()
		if space, err := meter.read(measure); err != nil || space.Free != 2 {
			t.Errorf("measurement %d, %v; want the second", space.Free, err)
		}
	})
}
