package rmr_test

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
)

var record = flag.Bool("record", false, "write the stores that testdata lacks; those that exist never change")

func storePath(release int, pool string, member int) string {
	return fmt.Sprintf("testdata/v%d/%s-%d.rmr.gz", release, pool, member)
}

func isRecorded(release int, pool string, member int) bool {
	_, err := os.Stat(storePath(release, pool, member))
	return err == nil
}

func needsRecording(release int, pool string) bool { return *record && !isRecorded(release, pool, 1) }

// saveStores writes each host's disk to testdata.
func (c *cluster) saveStores(release int, pool string) {
	for i, h := range c.hosts {
		size, err := h.medium.Open(nil).Size()
		c.must(err)
		image := make([]byte, size)
		h.medium.Peek(image, 0)
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err = w.Write(image)
		c.must(err)
		c.must(w.Close())
		c.must(os.WriteFile(storePath(release, pool, i+1), packed.Bytes(), 0o644))
	}
}

// loadStores adds a host for each recorded disk. The hosts have been rebooted, and are not started.
func (c *cluster) loadStores(release int, pool string) {
	for member := 1; member == 1 || isRecorded(release, pool, member); member++ {
		packed, err := os.ReadFile(storePath(release, pool, member))
		c.must(err)
		r, err := gzip.NewReader(bytes.NewReader(packed))
		c.must(err)
		image, err := io.ReadAll(r)
		c.must(err)
		h := c.addHost(simdisk.Options{})
		h.medium.Poke(image, 0)
		h.boot = 9
	}
}

func (c *cluster) startAll() {
	for _, h := range c.hosts {
		h.start()
	}
}
