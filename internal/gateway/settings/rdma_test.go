package settings

import (
	"strings"
	"testing"
)

func TestRDMATOS(t *testing.T) {
	for value, want := range map[string]uint8{"0": 0, "106": 106, "255": 255, "0x6A": 106, "'106'": 106} {
		g, err := serve(t, "rdma-tos = "+value, "--member h a")
		if err != nil || g.RDMATOS != want {
			t.Errorf("%s: got %d, %v", value, g.RDMATOS, err)
		}
	}
	for _, value := range []string{"256", "-1", "1.5", "''", "'af31'", "0x100"} {
		_, err := serve(t, "rdma-tos = "+value, "--member h a")
		if err == nil || !strings.Contains(err.Error(), "line 1") || !strings.Contains(err.Error(), "give 0 to 255") {
			t.Errorf("%s: got %v", value, err)
		}
	}
}
