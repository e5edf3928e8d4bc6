package main

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// row is a workload. A section can set the least that the pool should reach, as a multiple of its peer.
type row struct {
	name, title string
	job         []string
	target      float64
}

func job(rw, blockSize string, depth int, more ...string) []string {
	return append([]string{"--rw=" + rw, "--bs=" + blockSize, fmt.Sprint("--iodepth=", depth)}, more...)
}

var (
	write32        = row{"w32", "4 KiB random write, depth 32", job("randwrite", "4k", 32), 0}
	read32         = row{"r32", "4 KiB random read, depth 32", job("randread", "4k", 32), 0}
	flushing       = row{"wflush", "4 KiB random write and flush, depth 1", job("randwrite", "4k", 1, "--fsync=1"), 0}
	flushingRarely = row{"wflush32", "4 KiB random write, depth 32, a flush after every 32", job("randwrite", "4k", 32, "--fsync=32"), 0}
	writeLarge     = row{"w1m", "1 MiB write, depth 8", job("write", "1m", 8), 0}
	sixRows        = []row{
		write32, read32,
		{"w1", "4 KiB random write, depth 1", job("randwrite", "4k", 1), 0},
		{"r1", "4 KiB random read, depth 1", job("randread", "4k", 1), 0},
		writeLarge,
		{"r1m", "1 MiB read, depth 8", job("read", "1m", 8), 0},
	}
)

func rowNames() (all []string) {
	for _, r := range tableRows {
		all = append(all, r.name)
	}
	return all
}

func (b *bench) chosen(rows ...row) []row {
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return b.rows != nil && !slices.Contains(b.rows, r.name) })
}

// timed makes a job run for the chosen time, however large the disk.
func (b *bench) timed(job []string) []string {
	return append(slices.Clone(job), "--time_based", fmt.Sprintf("--runtime=%dms", b.time.Milliseconds()))
}

type fioSide struct {
	IOs     float64 `json:"total_ios"`
	IOPS    float64 `json:"iops"`
	Latency struct {
		Percentile map[string]float64 `json:"percentile"`
	} `json:"lat_ns"`
}

func (s *system) fioCommand(job []string) []string {
	return slices.Concat([]string{
		"fio", "--output-format=json", "--output=fio.json", "--thread", "--group_reporting",
		"--lat_percentiles=1", "--clat_percentiles=0", "--norandommap", "--randrepeat=0",
	}, job, s.clients)
}

// writeBack cleans the page cache of the stores' file system. Otherwise a run would pay for
// what earlier ones have written, also those of other systems.
func (s *system) writeBack() {
	dir, err := os.Open(s.host.Dir)
	s.host.Must(err)
	defer dir.Close()
	s.host.Must(unix.Syncfs(int(dir.Fd())))
}

// warmCache reads the stores' files into the page cache. A host that reclaims idle pages would
// otherwise favour the system that has run last.
func (s *system) warmCache() {
	s.host.Must(filepath.WalkDir(s.host.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(io.Discard, file)
		return err
	}))
}

// run makes one measurement.
func (s *system) run(job []string) sample {
	for _, p := range s.daemons {
		p.ResetPeak()
	}
	before := s.cpu()
	s.host.Run(s.fioCommand(job)...)
	cpu := s.cpu() - before

	var report struct {
		Jobs []struct{ Read, Write fioSide }
	}
	text, err := os.ReadFile(s.host.Path("fio.json"))
	s.host.Must(err)
	if i := slices.Index(text, '{'); i < 0 || json.Unmarshal(text[i:], &report) != nil || len(report.Jobs) != 1 {
		s.host.T.Fatalf("%s: cannot read fio's report:\n%s", s.name, text)
	}
	side := report.Jobs[0].Write
	if side.IOs == 0 {
		side = report.Jobs[0].Read
	}
	if side.IOs == 0 {
		s.host.T.Fatalf("%s: fio finished no I/O; give it more -time", s.name)
	}
	m := sample{iops: side.IOPS, requests: side.IOs, p99: time.Duration(side.Latency.Percentile["99.000000"]), cpu: cpu / time.Duration(side.IOs)}
	for _, p := range s.daemons {
		peak := p.PeakMemory()
		m.largest, m.memory = max(m.largest, peak), m.memory+peak
	}
	return m
}

// fill writes fresh random data everywhere.
func (s *system) fill() *system {
	s.host.Run(s.fioCommand(job("write", "1m", 8, "--refill_buffers", "--end_fsync=1"))...)
	return s
}
