package rmr_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// serveWithWitness makes a pool of the first two hosts, with the third as its witness.
func (c *cluster) serveWithWitness() *rmr.Pool {
	cfg := rmr.CreateConfig{Name: "vol", Size: poolSize, Members: c.members(c.hosts[:2]...), Witness: c.hosts[2].paths()}
	c.must(c.gateway().Create(ctx, cfg))
	return c.openHealthy()
}

func TestAWitnessVotesAndHoldsNoData(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serveWithWitness()
		data := pattern(1, poolSize)
		c.write(p, data, 0)
		c.must(p.Grow(ctx, 2*poolSize))
		c.must(p.CreateSnapshot(ctx, "one"))
		s := c.await(p, rmr.Healthy)
		if witness := s.Members[2]; s.Copies != 2 || s.MinCopies != 1 || !s.Checksums || !witness.Witness || witness.State != rmr.MemberNormal {
			c.Fatalf("%+v", s)
		}
		if info := c.hosts[2].node.Status()[0]; info.State != "witness" || info.Size != 512 || info.Writes != 0 {
			c.Fatalf("%+v", info)
		}
		c.refused(p.SetMinCopies(ctx, 3), "from 1 to 2")
		visit, err := c.gateway().Survey(ctx, "vol", c.members(c.hosts[2]))
		if err != nil || visit.State != rmr.Healthy || visit.Size != 2*poolSize {
			c.Fatalf("%v: %+v", err, visit)
		}
	})
}

func TestOneMemberGoesOnAloneOnlyWithTheWitness(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serveWithWitness()
		c.hosts[2].kill()
		c.await(p, rmr.Degraded)
		time.Sleep(time.Second)
		if s := p.Status(); s.Members[0].SafeToStop || s.Members[1].SafeToStop {
			c.Fatalf("a member is called safe to stop: %+v", s)
		}
		c.refused(p.DisableMember(ctx, 2), "while the witness is out")
		c.hosts[1].kill()
		c.await(p, rmr.Waiting)
		c.hosts[2].start()
		c.await(p, rmr.Degraded)

		// Now that it is alone on record, it needs the witness no more.
		c.hosts[2].kill()
		time.Sleep(10 * time.Second)
		c.must(p.SetSyncRate(ctx, 1<<30))
		c.write(p, pattern(1, chunk), 0)
		c.must(p.Close())

		c.hosts[0].kill()
		c.hosts[1].start()
		c.hosts[2].start()
		p = c.open(c.gateway(), rmr.PoolConfig{})
		time.Sleep(10 * time.Second)
		if s := p.Status(); s.State != rmr.Waiting || !strings.Contains(s.Reason, "waiting for member 1") {
			c.Fatalf("the stale member and the witness show %+v", s)
		}
	})
}

func TestAWitnessComesAndGoes(t *testing.T) {
	withFormat1Cluster(t, 2, func(c *cluster) {
		p := c.serve(0)
		data := pattern(1, chunk)
		c.write(p, data, 0)
		first, second := c.addHost(simdisk.Options{}), c.addHost(simdisk.Options{})
		first.start()
		second.start()
		_, err := p.AddWitness(ctx, c.hosts[0].paths())
		c.refused(err, "a node of its own")
		for range 2 {
			if id, err := p.AddWitness(ctx, first.paths()); id != 3 || err != nil {
				c.Fatalf("id %d, %v", id, err)
			}
		}
		c.await(p, rmr.Healthy)
		_, err = p.AddWitness(ctx, second.paths())
		c.refused(err, "its witness already")
		_, err = p.AddMember(ctx, first.paths())
		c.refused(err, "is the witness")

		first.kill()
		c.must(p.ReplaceMember(ctx, 3, second.paths()))
		if s := c.await(p, rmr.Healthy); !s.Members[2].Witness {
			c.Fatalf("%+v", s)
		}
		c.must(p.RemoveMember(ctx, 3))
		id, err := p.AddMember(ctx, second.paths())
		c.must(err)
		if s := c.await(p, rmr.Healthy); id != 3 || s.Copies != 3 {
			c.Fatalf("%+v", s)
		}
		c.expectStored(data, 0, second)
	})
}

func TestRecoveryDoesWithoutTheWitness(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serveWithWitness()
		data := pattern(1, chunk)
		c.write(p, data, 0)
		c.must(p.Close())
		c.hosts[0].kill()
		c.hosts[2].kill()

		p = c.open(c.gateway(), rmr.PoolConfig{})
		c.refused(p.Recover(ctx, 3), "holds no data")
		plan, err := p.PlanRecovery(ctx, 2)
		if err != nil || !strings.Contains(plan, "The witness, member 3, is removed") {
			c.Fatalf("%v: %s", err, plan)
		}
		c.must(p.Recover(ctx, 2))
		c.must(p.Close())
		p = c.open(c.gateway(), rmr.PoolConfig{})
		c.expect(p, data, 0)
	})
}

func TestAWitnessNeedsTwoMembers(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		cfg := rmr.CreateConfig{Name: "vol", Size: poolSize, Members: c.members(c.hosts[0]), Witness: c.hosts[1].paths()}
		c.refused(c.gateway().Create(ctx, cfg), "a pool of two members")
	})
}
