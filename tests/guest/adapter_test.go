//go:build guest

package guest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The members take their type of service from a file, and the gateway from its flag.
func TestGuestPathsCarryTheTOSAndOutliveAnAdapter(t *testing.T) {
	configs := t.TempDir()
	t.Setenv("RMR_CONFIG_DIR", configs)
	must(t, os.WriteFile(filepath.Join(configs, "stord.toml"), []byte("rdma-tos = 162\n"), 0o600))
	newCluster(t, overTwoPaths, "8M", "--device", "auto", "--rdma-tos", "106", "--path-policy", "round-robin")
	awaitPath(t, 1, true)
	view := poolStatus(t).View

	// Each removal returns only when every daemon has closed the device.
	sh(t, "rdma link delete rxe_s1; rdma link delete rxe_c1")
	awaitPath(t, 1, false)
	sh(t, "rdma link add rxe_s1 type rxe netdev s1; rdma link add rxe_c1 type rxe netdev c1")
	awaitPath(t, 1, true)

	sh(t, `data='add rule inet fabric path1 udp dport 4791 meta length gt 4096'
		nft "$data ip saddr 10.1.0.2 @nh,8,8 106 counter; $data ip saddr 10.1.0.1 @nh,8,8 162 counter"
		head -c 1M /dev/urandom >%s/data
		dd if=%[1]s/data of=%[2]s bs=64k oflag=direct
		dd if=%[2]s bs=64k count=16 iflag=direct | cmp - %[1]s/data`, configs, poolDevice)
	rules := sh(t, "nft list chain inet fabric path1")
	if strings.Count(rules, "counter packets") != 2 || strings.Contains(rules, "packets 0 ") {
		t.Errorf("the path that came back carried no marked data in some direction:\n%s", rules)
	}
	equal(t, "view, which changes if a member is dropped", poolStatus(t).View, view)
}
