package snapindex

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

var update = flag.Bool("update", false, "record the log anew")

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a later flag overrides it
	os.Exit(m.Run())
}

// sampleLog has a head, a checkpoint of one block, and commits of one, two and one blocks.
func sampleLog() (Log, []byte) {
	random := rand.NewPCG(1, 2).Uint64
	var first, second, third, fourth Records
	first.Take(Snapshot{ID: 1, Name: "one", Created: time.Unix(1e9, 5), Size: 1 << 30, Epoch: 3})
	first.SetLedger(Ledger{Last: 1, Dropped: 1, LastDrop: "why", DroppedAt: time.Unix(1e9, 0)})
	second.Take(Snapshot{ID: 2, Name: "two", Created: time.Unix(2e9, 0), Size: 1 << 30, Epoch: 4})
	for i := range int64(200) {
		third.Copied(Copy{Run{100 * i, 100*i + 1}, 2, Place(1<<16 + i)})
	}
	fourth.Copied(Copy{Run{1, 2}, 2, Zeros})
	fourth.Copied(Copy{Run{2, 3}, 2, Lost})
	fourth.Moved(Copy{Run{0, 1}, 2, 1 << 17})
	fourth.Delete(2)

	log, body := NewLog(7, random).Append(first, random)
	log, disk := log.Head()
	disk = append(disk, body...)
	for _, records := range []Records{second, third, fourth} {
		log, body = log.Append(records, random)
		disk = append(disk, body...)
	}
	return log, disk
}

func replay(disk []byte) (Log, *State, error) {
	if len(disk) < BlockSize {
		return Log{}, nil, ErrDamaged
	}
	log, ok := ParseHead(disk[:BlockSize])
	if !ok {
		return log, nil, ErrDamaged
	}
	return log.Replay(slices.Chunk(disk[BlockSize:], BlockSize))
}

func TestARecordedLogStillReads(t *testing.T) {
	const file = "testdata/format1.log"
	want, disk := sampleLog()
	if *update {
		if err := os.WriteFile(file, disk, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	recorded, err := os.ReadFile(file)
	if err != nil || !bytes.Equal(recorded, disk) {
		t.Fatalf("the format has changed: %v", err)
	}
	log, s, err := replay(recorded)
	if err != nil || log != want {
		t.Fatalf("got %+v and %v, want %+v", log, err, want)
	}
	got := fmt.Sprint(s.Snapshots, s.Ledger, s.Cells, slices.Collect(s.Locate(Run{0, 4}, 1)))
	const expected = "[{1 one 2001-09-09 01:46:40.000000005 +0000 UTC 1073741824 3}] {2 0 true 1 why 2001-09-09 01:46:40 +0000 UTC} 200 " +
		"[{{2 3} 2 -1} {{1 2} 2 0} {{0 1} 2 131072} {{3 4} 0 -2}]"
	if got != expected {
		t.Errorf("got  %s\nwant %s", got, expected)
	}
}

func TestATornTailIsIgnoredAndALostMiddleIsNot(t *testing.T) {
	for _, c := range []struct{ blocks, spoilt, want int }{
		{6, 5, 5}, {5, 4, 4}, {5, 3, 3}, {3, 2, 2},
		{6, 4, 0}, {6, 2, 0}, {2, 1, 0},
	} {
		_, disk := sampleLog()
		disk = disk[:c.blocks*BlockSize]
		disk[c.spoilt*BlockSize+2000] ^= 1
		log, _, err := replay(disk)
		if c.want == 0 && !errors.Is(err, ErrDamaged) || c.want != 0 && (err != nil || log.Length != int64(c.want)) {
			t.Errorf("%+v: the log has %d blocks, with %v", c, log.Length, err)
		}
	}
}

func TestTheRestOfATornCommitNeverComesBack(t *testing.T) {
	_, disk := sampleLog()
	disk = disk[:5*BlockSize]
	torn, _ := parseBlock(slices.Clone(disk[3*BlockSize:][:BlockSize]))
	disk[3*BlockSize] = 0
	log, _, _ := replay(disk)
	_, again := log.Append(Records{torn.records}, rand.NewPCG(3, 4).Uint64)
	copy(disk[3*BlockSize:], again)
	if log, _, err := replay(disk); err != nil || log.Length != 4 {
		t.Errorf("the log has %d blocks, with %v", log.Length, err)
	}
}

func TestTheLargestCheckpointFits(t *testing.T) {
	const entries = 5 * blockEntries
	var records Records
	for id := range ID(MaxSnapshots) {
		records.Take(Snapshot{ID: id + 1, Name: fmt.Sprint(id, strings.Repeat("x", 60)), Size: 1})
	}
	for i := range int64(entries) {
		records.Copied(Copy{Run{i * SectionGrains, i*SectionGrains + 1}, 1, Zeros})
	}
	s := NewState()
	for _, block := range records {
		if err := s.Apply(block); err != nil {
			t.Fatal(err)
		}
	}
	if blocks := 1 + int64(len(slices.Collect(s.Checkpoint()))); blocks != CheckpointBlocks(entries) {
		t.Errorf("it takes %d blocks, and %d are planned", blocks, CheckpointBlocks(entries))
	}
}

// exercise demands that a state answers every question, and survives a checkpoint.
func exercise(t *testing.T, s *State) {
	all := Run{0, 1 << 38}
	for rest := all; rest.Len() > 0; {
		rest.From = s.Sweep(rest, 4096, func(Run) {})
	}
	_ = Gaps(Run{1, 2 * maxCell}, s.UsedCells(), func(Run) {}) // any verdict will do
	s.Below(all, 1<<20, 100)
	s.CellsByOwner()
	for _, snapshot := range s.Snapshots {
		s.IsDamaged(snapshot.ID)
		s.Changed(all, snapshot.ID, Future)
	}
	again := NewState()
	for block := range s.Checkpoint() {
		if err := again.Apply(block); err != nil {
			t.Fatal(err)
		}
	}
	if again.Cells != s.Cells || again.Markers != s.Markers || !slices.Equal(again.Snapshots, s.Snapshots) {
		t.Fatal("a checkpoint differs from its state")
	}
}

// FuzzLog mends the checksums, or nothing would get past them.
func FuzzLog(f *testing.F) {
	_, disk := sampleLog()
	f.Add(disk)
	f.Add(disk[:3*BlockSize])
	f.Fuzz(func(t *testing.T, disk []byte) {
		disk = slices.Clone(disk)
		for p := range slices.Chunk(disk[:len(disk)/BlockSize*BlockSize], BlockSize) {
			le.PutUint32(p[8:], crc32.Checksum(p[12:], castagnoli))
		}
		_, s, err := replay(disk)
		if err == nil {
			exercise(t, s)
		} else if !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}

func FuzzRecords(f *testing.F) {
	_, disk := sampleLog()
	var records []byte
	for _, i := range []int{1, 2, 5} {
		b, _ := parseBlock(disk[i*BlockSize:][:BlockSize])
		records = append(records, b.records...)
	}
	f.Add(records)
	f.Fuzz(func(t *testing.T, records []byte) {
		s := NewState()
		if err := s.Apply(records); err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
		exercise(t, s)
	})
}
