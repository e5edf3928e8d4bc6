package cli

import (
	"fmt"
	"strconv"
	"strings"

	urfave "github.com/urfave/cli/v2"
)

// TOS is the setting rdma-tos: the type of service of a daemon's RDMA packets.
type TOS struct {
	Byte uint8 `toml:"-"`
}

// UnmarshalText implements [encoding.TextUnmarshaler]. It takes hexadecimal too,
// as the manuals of switches and `ip` write it.
func (t *TOS) UnmarshalText(text []byte) error {
	digits, isHex := strings.CutPrefix(strings.ToLower(strings.TrimSpace(string(text))), "0x")
	base := 10
	if isHex {
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, 8)
	if err != nil {
		return fmt.Errorf("%.80q is not a type of service; give 0 to 255, which is the DSCP times 4 plus the ECN bits, as in 106 for DSCP 26", text)
	}
	t.Byte = uint8(n)
	return nil
}

// TOSFlag is the flag of [TOS].
func TOSFlag() urfave.Flag {
	return &urfave.StringFlag{
		Name: "rdma-tos", Usage: "mark RDMA packets with the type of service `N`, 0 to 255, as a lossless RoCE network needs",
		DefaultText: "0, which leaves it to the device and the peer",
	}
}
