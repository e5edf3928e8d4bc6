package rmr_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestCreateRefusesAndLeavesNothing(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		g, a, b := c.gateway(), c.hosts[0], c.hosts[1]
		wide, down := c.addHost(simdisk.Options{SectorSize: 4096}), c.addHost(simdisk.Options{})
		wide.start()
		for words, cfg := range map[string]rmr.CreateConfig{
			"named twice":        {Size: poolSize, Members: c.members(a, b, a)},
			"positive multiple":  {Size: 1000, Members: c.members(a)},
			"at most 64 TiB":     {Size: 65 << 40, Members: c.members(a)},
			"power of two":       {Size: poolSize, ChunkSize: 100_000, Members: c.members(a)},
			"512 or 4096":        {Size: poolSize, BlockSize: 1024, Members: c.members(a)},
			"from 1 to 2":        {Size: poolSize, MinCopies: 3, Members: c.members(a, b)},
			"4096-byte sectors":  {Size: poolSize, BlockSize: 512, Members: c.members(a, wide)},
			"member 2 (mem://n4": {Size: poolSize, Members: c.members(a, down)},
			"no member":          {Size: poolSize},
		} {
			cfg.Name = "vol"
			if c.refused(g.Create(ctx, cfg), words); len(a.node.Status()) != 0 {
				c.Fatalf("%s: a store is left", words)
			}
		}
		good := rmr.CreateConfig{Name: "vol", Size: poolSize, BlockSize: 4096, Members: c.members(a, wide)}
		c.must(g.Create(ctx, good))
		c.refused(g.Create(ctx, good), "exists already")
	})
}

func TestLifecycleUnderLoad(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p := c.serve(0)
		stop := c.load(p)
		third, spare := c.addHost(simdisk.Options{}), c.addHost(simdisk.Options{})
		third.start()
		spare.start()
		for range 2 {
			if id, err := p.AddMember(ctx, third.paths()); id != 3 || err != nil {
				c.Fatalf("added as %d: %v", id, err)
			}
		}
		c.await(p, rmr.Healthy)
		if time.Sleep(time.Second); p.Status().MinCopies != 2 {
			c.Fatalf("%+v", p.Status())
		}
		c.refused(p.ReplaceMember(ctx, 1, third.paths()), "holds member 3")
		c.must(p.ReplaceMember(ctx, 1, spare.paths()))
		c.await(p, rmr.Healthy)
		c.must(p.DisableMember(ctx, 2))
		c.refused(p.DisableMember(ctx, 3), "1 of the 2 copies")
		c.refused(p.RemoveMember(ctx, 3), "1 of the 2 copies")
		c.refused(p.SetMinCopies(ctx, 3), "only 2 members are up")
		c.refused(p.Grow(ctx, poolSize/2), "cannot shrink")
		c.must(p.Grow(ctx, 300*poolSize))
		c.write(p, []byte("end"), 300*poolSize-3)
		c.must(p.EnableMember(ctx, 2))
		c.await(p, rmr.Healthy)
		c.expectStored([]byte("\x00end"), 300*poolSize-4, c.hosts[1:]...)
		c.must(p.RemoveMember(ctx, 2))
		c.refused(p.RemoveMember(ctx, 2), "no member 2")
		model := stop()
		c.must(p.Close())

		// Only the two that have left are named.
		p = c.open(c.gateway(), rmr.PoolConfig{Members: c.members(c.hosts[:2]...)})
		if s := c.await(p, rmr.Healthy); len(s.Members) != 2 || s.Members[0].Address != "mem://n4:1" {
			c.Fatalf("%+v", s)
		}
		c.expect(p, model, 0)
		c.expectStored(model, 0, third, spare)
	})
}

func TestMaintenanceSurvivesARestart(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		c.must(errors.Join(p.DisableMember(ctx, 3), p.Close()))
		p = c.open(c.gateway(), rmr.PoolConfig{})
		c.write(p, pattern(1, 8192), 0)
		if time.Sleep(time.Minute); p.Status().Members[2].State != rmr.MemberMaintenance {
			c.Fatalf("%+v", p.Status())
		}
		c.hosts[0].stop()
		c.await(p, rmr.Waiting)
		c.must(p.EnableMember(ctx, 3))
		c.must(p.Flush())
		c.hosts[0].start()
		if moved := c.await(p, rmr.Healthy).Members[2].SyncedBytes; moved != 8192 {
			c.Errorf("%d bytes moved", moved)
		}
	})
}

func TestScrub(t *testing.T) {
	withFormat1Cluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		scrub := func(cfg rmr.ScrubConfig, want ...rmr.Difference) {
			c.Helper()
			result, err := p.Scrub(ctx, cfg)
			if c.must(err); result.Checked != poolSize || !reflect.DeepEqual(result.Differences, append([]rmr.Difference{}, want...)) {
				c.Fatalf("%+v", result)
			}
		}
		stop := c.load(p)
		for range 10 {
			scrub(rmr.ScrubConfig{})
			time.Sleep(10 * time.Millisecond)
		}
		model := stop()
		c.hosts[1].medium.Poke([]byte("flip"), dataOffset+poolSize-4098)
		found := rmr.Difference{Offset: poolSize - 8192, Length: 8192, Members: []int{2}, Majority: true}
		scrub(rmr.ScrubConfig{}, found)
		found.Repaired = true
		scrub(rmr.ScrubConfig{Repair: true}, found)
		c.expectStored(model, 0, c.hosts...)

		c.hosts[0].medium.Poke([]byte("one"), dataOffset)
		c.hosts[1].medium.Poke([]byte("two"), dataOffset)
		tie := rmr.Difference{Length: 4096, Members: []int{1, 2, 3}}
		scrub(rmr.ScrubConfig{Repair: true}, tie)
		c.expectStored([]byte("one"), 0, c.hosts[0])
		tie.Repaired = true
		scrub(rmr.ScrubConfig{Repair: true, Trust: 3}, tie)
		c.expectStored(model, 0, c.hosts...)
	})
}

func TestScrubWithChecksums(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		stop := c.load(p)
		for range 10 {
			c.scrub(p, rmr.ScrubConfig{})
			time.Sleep(10 * time.Millisecond)
		}
		model := stop()
		c.expectNoBadBlocks(p)

		c.hosts[0].medium.Poke([]byte("one"), dataOffset)
		c.hosts[1].medium.Poke([]byte("two"), dataOffset)
		c.scrub(p, rmr.ScrubConfig{Repair: true}, rmr.Difference{Length: block, Members: []int{1, 2}, Majority: true, Repaired: true})
		c.expectStored(model, 0, c.hosts...)
	})
}

func TestSurveyReachAndDelete(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, g, one := c.serve(0), c.gateway(), c.members(c.hosts[0])
		if s, err := g.Survey(ctx, "vol", one); err != nil || s.State != rmr.Healthy || s.Holder != "g2" || len(s.Members) != 3 {
			c.Fatalf("%+v, %v", s, err)
		}
		if err := g.Delete(ctx, "vol", one, true); !errors.Is(err, rmr.ErrHeld) {
			c.Fatalf("deleting a served pool: %v", err)
		}
		c.must(p.Close())
		c.hosts[2].stop()
		if s, err := g.Survey(ctx, "vol", one); err != nil || s.State != rmr.Waiting || s.Holder != "" || s.Members[2].State != rmr.MemberReconnecting {
			c.Fatalf("%+v, %v", s, err)
		}
		trials, err := g.Reach(ctx, "vol", one)
		if c.must(err); len(trials) != 7 {
			c.Fatalf("%+v", trials)
		}
		for _, r := range trials {
			if (r.Err != nil) != (r.To == 3) {
				c.Errorf("%+v", r)
			}
		}
		c.refused(g.Delete(ctx, "vol", one, false), "member 3")
		c.hosts[2].start()
		c.must(g.Delete(ctx, "vol", one, false))
		for _, h := range c.hosts {
			if len(h.node.Status()) != 0 {
				c.Errorf("%s still has a store", h.name)
			}
		}
	})
}

func TestCommands(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		c.hosts[1].kill()
		answers, err := p.Command(ctx, []byte("hello"))
		if c.must(err); len(answers) != 3 || string(answers[0].Data) != "n1 vol hello" || answers[1].Err == nil || string(answers[2].Data) != "n3 vol hello" {
			c.Errorf("%+v", answers)
		}
	})
}

func TestSwappedDisks(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, a, b := c.serve(0), c.hosts[0], c.hosts[1]
		a.stop()
		c.write(p, []byte("missed"), 0)
		c.must(p.Flush())
		b.stop()
		a.medium, b.medium = b.medium, a.medium
		c.hosts[2].stop()
		a.start()
		b.start()
		time.Sleep(10 * time.Second)
		if s := p.Status(); s.Copies != 2 || s.Members[0].Address != "mem://n2:1" {
			c.Fatalf("%+v", s)
		}
		c.expectStored([]byte("missed"), 0, a, b)
	})
}

func slowMetadata(op simdisk.Op, _, _ int64) error {
	if op == simdisk.OpWriteDurable {
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}

func TestAFormerMembersDataNeverShowsInANewPool(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, former := c.serve(0), c.hosts[1]
		c.write(p, pattern(1, chunk), 0)
		c.must(p.RemoveMember(ctx, 2))
		time.Sleep(time.Second)
		former.setHook(slowMetadata)
		go func() { _, _ = p.AddMember(ctx, former.paths()) }()
		time.Sleep(25 * time.Millisecond)
		c.must(p.Close())
		if time.Sleep(time.Minute); former.node.Status()[0].State != "new" {
			c.Fatalf("the add was not cut short: %+v", former.node.Status())
		}
		c.refused(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, Members: c.members(former)}), "exists already")
	})
}

func TestAddingANodeTwiceAtOnce(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, h := c.serve(0), c.addHost(simdisk.Options{})
		h.start()
		c.hosts[0].setHook(slowMetadata)
		done := make(chan error)
		go func() { done <- p.SetSyncDepth(ctx, 3) }()
		for range 2 {
			go func() { _, err := p.AddMember(ctx, h.paths()); done <- err }()
			time.Sleep(5 * time.Millisecond)
		}
		c.must(errors.Join(<-done, <-done, <-done))
		if s := c.await(p, rmr.Healthy); len(s.Members) != 3 {
			c.Errorf("%+v", s)
		}
	})
}

func TestAddingAMemberThatIsBeingRemoved(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, h := c.serve(0), c.hosts[1]
		old := p.Status().Members[1].Store
		c.must(p.DisableMember(ctx, 2))
		c.hosts[0].setHook(slowMetadata)
		added := make(chan error)
		go func() { _, err := p.AddMember(ctx, h.paths()); added <- err }()
		time.Sleep(50 * time.Microsecond) // its probe is on the way
		c.must(p.RemoveMember(ctx, 2))
		c.write(p, []byte("missed"), 0)
		c.must(<-added)
		if s := c.await(p, rmr.Healthy); len(s.Members) != 2 || s.Members[1].Store == old {
			c.Fatalf("%+v", s)
		}
		c.expectStored([]byte("missed"), 0, h)
	})
}

func TestCommandsTakeTurnsAtASlowDisk(t *testing.T) {
	withFormat1Cluster(t, 1, func(c *cluster) {
		p := c.serve(1)
		c.hosts[0].setHook(func(simdisk.Op, int64, int64) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		})
		const commands = 6
		results := make(chan error, commands)
		for range commands {
			go func() {
				_, err := p.Upgrade(ctx, nil)
				results <- err
			}()
		}
		for range commands {
			c.must(<-results)
		}
	})
}
