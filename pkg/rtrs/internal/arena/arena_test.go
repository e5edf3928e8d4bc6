package arena

import "testing"

func TestSegments(t *testing.T) {
	var a Arena
	p := a.Alloc(8 << 20)
	if i, mem, ok := a.Segment(p[100:]); !ok || i != 2 || &mem[0] != &p[0] {
		t.Errorf("segment %d, %v", i, ok)
	}
	if _, _, ok := a.Segment(make([]byte, 10)); ok {
		t.Error("other memory is in a segment")
	}
	a.Close()
	p[0] = 1
	if a.Alloc(1) != nil {
		t.Error("a closed arena allocates")
	}
	if a.Free(p); a.mapped[2].Load() != nil {
		t.Error("a closed and empty arena is still mapped")
	}
}
