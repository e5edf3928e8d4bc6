package node

import (
	"errors"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, code, text)
	}
}

func TestOnlyWhatHoldsNoDataIsFormatted(t *testing.T) {
	ext4, xfs := signature{"ext4", "one"}, signature{"xfs", "two"}
	for name, c := range map[string]struct {
		content       content
		wanted        string
		readOnly      bool
		want, refusal string
	}{
		"blank":                         {content: content{blank: true}, want: "make ext4"},
		"blank, for XFS":                {content: content{blank: true}, wanted: "xfs", want: "make xfs"},
		"blank and read-only":           {content: content{blank: true}, readOnly: true, refusal: "read-only"},
		"no signature":                  {refusal: "no known file system"},
		"as wanted":                     {content: content{signature: ext4}, wanted: "ext4", want: "mount ext4"},
		"any is wanted":                 {content: content{signature: xfs}, want: "mount xfs"},
		"another is wanted":             {content: content{signature: xfs}, wanted: "ext4", refusal: "holds xfs and not ext4"},
		"a partition table":             {content: content{signature: signature{kind: "gpt"}}, refusal: "holds gpt"},
		"interrupted early":             {content: content{begun: "one"}, want: "make ext4"},
		"interrupted late":              {content: content{begun: "two", signature: xfs}, wanted: "xfs", want: "make xfs"},
		"interrupted, and made by hand": {content: content{begun: "two", signature: ext4}, want: "mount ext4"},
		"interrupted, and partitioned":  {content: content{begun: "two", signature: signature{kind: "dos"}}, refusal: "holds dos"},
	} {
		t.Run(name, func(t *testing.T) {
			fsType, mustFormat, err := c.content.choose(c.wanted, c.readOnly)
			got := map[bool]string{true: "make ", false: "mount "}[mustFormat] + fsType
			if c.refusal != "" {
				wantRefusal(t, err, codes.FailedPrecondition, c.refusal)
			} else if got != c.want || err != nil {
				t.Errorf("got %q and %v, want %q", got, err, c.want)
			}
		})
	}
}

// sparse is a disk with a hole at its start.
type sparse struct {
	hole               int64
	data               []byte
	extentErr, readErr error
}

func (s sparse) size() int64 { return s.hole + int64(len(s.data)) }

func (s sparse) Extent(offset, limit int64) (int64, bool, error) {
	if offset < s.hole {
		return s.hole - offset, true, s.extentErr
	}
	return limit, false, s.extentErr
}

func (s sparse) ReadAt(data []byte, offset int64) (int, error) {
	return copy(data, s.data[offset-s.hole:]), s.readErr
}

func TestOneByteOrOneFailureIsNotBlank(t *testing.T) {
	disk := sparse{hole: 1 << 40, data: make([]byte, 2*scanBytes+512)}
	expect := func(disk sparse, want bool, wantErr error) {
		t.Helper()
		blank, err := isBlank(t.Context(), disk, disk.size())
		if blank != want || !errors.Is(err, wantErr) {
			t.Errorf("got %v and %v, want %v and %v", blank, err, want, wantErr)
		}
	}
	expect(disk, true, nil)
	expect(sparse{}, false, errNoSize)
	for _, at := range []int{0, scanBytes - 1, scanBytes, len(disk.data) - 1} {
		disk.data[at] = 1
		expect(disk, false, nil)
		disk.data[at] = 0
	}
	failure := errors.New("no member answers")
	expect(sparse{data: disk.data, readErr: failure}, false, failure)
	expect(sparse{hole: 512, extentErr: failure}, false, failure)
}

func TestSignatures(t *testing.T) {
	for text, want := range map[string]signature{
		"DEVNAME=/dev/nbd0\nUUID=abc\nBLOCK_SIZE=4096\nTYPE=ext4\nUSAGE=filesystem\n": {"ext4", "abc"},
		"DEVNAME=/dev/nbd0\nPTUUID=abc\nPTTYPE=gpt\n":                                 {kind: "gpt"},
		"TYPE=iso9660\nPTTYPE=dos\n":                                                  {kind: "iso9660"},
		"":                                                                            {},
	} {
		if got := parseSignature(text); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}
