package wire

// runHeadLen is the length of a run's encoded offset and length.
const runHeadLen = 12

// Outline is the answer to OpOutline. All that lies outside its runs is zeros.
type Outline struct {
	Runs    []OutlineRun
	Entries []byte // of the table, as a fetch would bring them
}

// OutlineRun is at most a piece of data, with the hash of each of its blocks.
type OutlineRun struct {
	Range
	Hashes []byte
}

// AppendRunHead begins a run of an outline. Its hashes follow.
func AppendRunHead(p []byte, off, n int64) []byte {
	return le.AppendUint32(le.AppendUint64(p, uint64(off)), uint32(n))
}

// ParseOutline cuts up an outline of a range. It accepts only runs of whole blocks that lie
// within the range, in order. The range may end within a block.
func ParseOutline(p []byte, runs int, of Range) (o Outline, err error) {
	at := of.Offset
	end := of.Offset + of.Length
	for range runs {
		if len(p) < runHeadLen {
			return Outline{}, ErrMalformed
		}
		run := Range{Offset: int64(le.Uint64(p)), Length: int64(le.Uint32(p[8:]))}
		p = p[runHeadLen:]
		hashes := (run.Length + HashBlock - 1) / HashBlock * HashLen
		if !isRunWithin(run, at, end) || int64(len(p)) < hashes {
			return Outline{}, ErrMalformed
		}
		o.Runs = append(o.Runs, OutlineRun{run, p[:hashes]})
		p = p[hashes:]
		at = run.Offset + run.Length
	}
	o.Entries = p
	return o, nil
}

func isRunWithin(run Range, from, end int64) bool {
	if run.Length == 0 || run.Length > MaxPiece || run.Offset < from || run.Offset > end-run.Length {
		return false
	}
	return run.Offset%HashBlock == 0 && (run.Length%HashBlock == 0 || run.Offset+run.Length == end)
}
