package disk

import (
	"iter"
	"math/bits"
	"sync"
)

// The most words on each level of a blockSet: some 9 MiB and 2 MiB. With 4 KiB
// blocks they hold a quarter of a million scattered blocks, and 1 TiB of dense ones.
var maxWords = [2]int{1 << 18, 1 << 16}

// blockSet remembers a fact about blocks, in bounded memory. It may forget a block
// at any time, but never holds one wrongly. Ranges are [from, to).
type blockSet struct {
	mu sync.Mutex
	// Level 0 has a bit for each block. A word that fills up is replaced by one bit on level 1.
	levels  [2]map[int64]uint64
	version uint64
}

// words yields the index and mask of each word that holds bits of a range.
func words(from, to int64) iter.Seq2[int64, uint64] {
	return func(yield func(int64, uint64) bool) {
		for ; from < to; from = from&^63 + 64 {
			if !yield(from/64, wordMask(from/64, from, to)) {
				return
			}
		}
	}
}

func wordMask(word, from, to int64) uint64 {
	below := func(i int64) uint64 { return 1<<uint64(max(i-64*word, 0)) - 1 }
	return below(to) &^ below(from)
}

// firstMissing returns the first block of a range that is not in the set, or to.
// The version is for adding what the caller then finds out.
func (s *blockSet) firstMissing(from, to int64) (block int64, version uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for from < to {
		word := from / 64
		if full := bits.TrailingZeros64(^(s.levels[1][word/64] >> (word % 64))); full > 0 {
			from = (word + int64(full)) * 64
			continue
		}
		from += int64(bits.TrailingZeros64(^(s.levels[0][word] >> (from % 64))))
		if from < (word+1)*64 {
			break
		}
	}
	return min(from, to), s.version
}

// count returns how many blocks of a short range are in the set.
func (s *blockSet) count(from, to int64) (n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for word, mask := range words(from, to) {
		if !s.isFull(word) {
			mask &= s.levels[0][word]
		}
		n += int64(bits.OnesCount64(mask))
	}
	return n
}

// add does nothing if blocks were removed since version, for the news may be stale.
func (s *blockSet) add(from, to int64, version uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if version != s.version {
		return
	}
	lo, hi := (from+63)/64, to/64
	if lo >= hi {
		s.addBits(from, to)
		return
	}
	s.addBits(from, lo*64)
	s.addBits(hi*64, to)
	s.clearBits(0, lo*64, hi*64)
	for word, mask := range words(lo, min(hi, lo+64*int64(maxWords[1]))) {
		s.put(1, word, s.levels[1][word]|mask)
	}
}

func (s *blockSet) addBits(from, to int64) {
	for word, mask := range words(from, to) {
		if s.isFull(word) {
			continue
		}
		mask |= s.levels[0][word]
		if mask == ^uint64(0) {
			s.put(1, word/64, s.levels[1][word/64]|1<<(word%64))
			mask = 0
		}
		s.put(0, word, mask)
	}
}

func (s *blockSet) isFull(word int64) bool { return s.levels[1][word/64]>>(word%64)&1 != 0 }

func (s *blockSet) remove(from, to int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	for _, edge := range [...]int64{from / 64, (to - 1) / 64} {
		if s.isFull(edge) {
			s.put(0, edge, ^wordMask(edge, from, to))
		}
	}
	s.clearBits(0, from, to)
	s.clearBits(1, from/64, (to+63)/64)
}

func (s *blockSet) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	clear(s.levels[:])
}

// clearBits walks the range or the level, whichever is shorter.
func (s *blockSet) clearBits(level int, from, to int64) {
	m := s.levels[level]
	if (to-from)/64 < int64(len(m)) {
		for word, mask := range words(from, to) {
			s.put(level, word, m[word]&^mask)
		}
		return
	}
	for word, have := range m {
		if mask := wordMask(word, from, to); have&mask != 0 {
			s.put(level, word, have&^mask)
		}
	}
}

func (s *blockSet) put(level int, word int64, value uint64) {
	if s.levels[level] == nil {
		s.levels[level] = map[int64]uint64{}
	}
	m := s.levels[level]
	if value == 0 {
		delete(m, word)
		return
	}
	m[word] = value
	if len(m) > maxWords[level] {
		for victim := range m { // a random one
			delete(m, victim)
			break
		}
	}
}
