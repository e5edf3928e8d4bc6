package plural

import "testing"

func TestCount(t *testing.T) {
	for n, want := range []string{"0 members are", "1 member is", "2 members are"} {
		if got := Count(n, "member is", "members are"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
