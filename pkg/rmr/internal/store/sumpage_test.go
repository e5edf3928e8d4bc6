package store

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
)

var testCodec = SumCodec{seed: 77}

// samplePage has entries that differ from each other, and from those of another generation.
func samplePage(index int64, generation uint64) *SumPage {
	p := &SumPage{Index: index, Generation: generation}
	for i := range PageEntries {
		p.SetEntry(i, SumEntry{uint32(i+1) * 0x9e3779b1 * uint32(generation), SumState(i % 7 % 4)})
	}
	return p
}

func encoded(c SumCodec, p *SumPage) []byte {
	one := bytes.Repeat([]byte{0xff}, PageCopySize)
	c.Encode(one, p)
	return one
}

// decoded reads page 3.
func decoded(summed int64, copies ...[]byte) *SumPage {
	p := samplePage(3, 99) // nothing of it may be left
	testCodec.Decode(p, slices.Concat(copies...), summed)
	return p
}

func TestTheSumOfABlock(t *testing.T) {
	block := make([]byte, SumBlock)
	if SumOf(block) != 0 || SumOf(block[:512]) != 0 {
		t.Error("zeros have a sum")
	}
	table := crc32.MakeTable(crc32.Castagnoli)
	ofZeros := crc32.Checksum(block, table)
	copy(block, "data")
	if want := crc32.Checksum(block, table) ^ ofZeros; SumOf(block) != want || SumOf(block[:512]) != want {
		t.Errorf("got %x and %x, want %x", SumOf(block), SumOf(block[:512]), want)
	}
}

// A change of this sum is a change of the format, and needs a new version.
func TestTheBytesOfVersion2(t *testing.T) {
	m := simdisk.New(simdisk.Options{})
	s := format(t, m.Open(nil), withSums(header(1, 2*page+5000)))
	populate(t, s)
	m.Poke(encoded(s.SumCodec(), samplePage(3, 5)), s.SumPlace().CopyOffset(3, 1))
	image := make([]byte, DiskSize(s.Header()))
	m.Peek(image, 0)
	const want = "b12c77ef4c06d06ccc18f4e5c76cfac4ca8b3388db9179d16ce78b4fd4679a21"
	if got := fmt.Sprintf("%x", sha256.Sum256(image)); got != want {
		t.Fatalf("the image has the sum %s, want %s", got, want)
	}
}

func TestAPageIsReadFromItsBetterCopy(t *testing.T) {
	want := samplePage(3, 5)
	good := encoded(testCodec, want)
	for name, other := range map[string][]byte{
		"the same":         good,
		"older":            encoded(testCodec, samplePage(3, 4)),
		"a hole":           make([]byte, PageCopySize),
		"junk":             bytes.Repeat([]byte{0xff}, PageCopySize),
		"of another page":  encoded(testCodec, samplePage(4, 6)),
		"of another store": encoded(SumCodec{seed: 78}, samplePage(3, 6)),
		"shifted":          slices.Concat(encoded(testCodec, samplePage(3, 6))[sectorSize:], make([]byte, sectorSize)),
	} {
		if *decoded(AllSummed, good, other) != *want || *decoded(AllSummed, other, good) != *want {
			t.Errorf("the page is wrong if the other copy is %s", name)
		}
	}
}

func TestEachSectorOfAPageStandsAlone(t *testing.T) {
	for at := range PageCopySize {
		want := samplePage(3, 5)
		first := encoded(testCodec, want)
		second := bytes.Clone(first)
		first[at] ^= 1 << (at % 8)
		second[(at+sectorSize)%PageCopySize] ^= 1
		if *decoded(AllSummed, first, second) != *want {
			t.Fatalf("damage at %d, and to another sector of the other copy, loses entries", at)
		}
		for i := range sectorEntries {
			want.SetEntry(at/sectorSize*sectorEntries+i, SumEntry{State: Unknown})
		}
		if *decoded(AllSummed, first, first) != *want {
			t.Fatalf("damage at %d in both copies does not lose just its sector", at)
		}
	}
}

func TestAHoleInTheTableMeansZerosAsFarAsAnUpgradeHasCome(t *testing.T) {
	const summed = 3*PageEntries + 200
	want := &SumPage{Index: 3}
	for i := 200; i < PageEntries; i++ {
		want.SetEntry(i, SumEntry{State: Unsummed})
	}
	if *decoded(summed, make([]byte, PageSize)) != *want {
		t.Error("the hole is read wrongly")
	}
	written := encoded(testCodec, &SumPage{Index: 3, Generation: 1})
	if !decoded(summed, written, written).IsZero() {
		t.Error("a written page of zeros counts as unsummed")
	}
}

// FuzzSumPage repairs the checksums of the sectors in sealed, or no input would get past them.
func FuzzSumPage(f *testing.F) {
	good := encoded(testCodec, samplePage(3, 5))
	f.Add([]byte{}, uint16(0), int64(0))
	f.Add(slices.Concat(good, good), uint16(0), int64(AllSummed))
	f.Add(bytes.Repeat([]byte{0xff}, 600), uint16(0x0101), int64(3*PageEntries+1))
	f.Fuzz(func(t *testing.T, input []byte, sealed uint16, summed int64) {
		copies := make([]byte, PageSize)
		copy(copies, input)
		for i := range 2 * blockSectors {
			if sector := copies[i*sectorSize:][:sectorSize]; sealed>>i&1 != 0 {
				seal(sector, testCodec.seed, sectorPlace(3, i%blockSectors), uint64(sector[0]))
			}
		}
		p := decoded(summed, copies)
		p.Generation++
		for _, old := range [][]byte{copies[:PageCopySize], copies[PageCopySize:]} {
			if *decoded(summed, old, encoded(testCodec, p)) != *p {
				t.Fatal("a page that is written again does not win over what it was read from")
			}
		}
	})
}
