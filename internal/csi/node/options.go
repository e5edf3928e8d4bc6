package node

import (
	"slices"
	"strings"
	"unicode"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// maxOptionBytes is the specification's limit for all mount flags together.
const maxOptionBytes = 4096

// These options do something other than mount the volume at its path. They make mount(8) act on
// another mount, set up another device or run another program, or they name a second device.
var (
	refusedOptions = []string{
		"bind", "rbind", "move", "remount", "loop", "offset", "sizelimit", "encryption", "helper", "uhelper", "source",
		"shared", "rshared", "slave", "rslave", "private", "rprivate", "unbindable", "runbindable",
		"logdev", "rtdev", "journal_dev", "journal_path",
	}
	refusedPrefixes = []string{"-", "x-", "verity."}
)

// mountOptions are those that a user has chosen, one in each element.
type mountOptions []string

// parseMountOptions takes flags that may each hold several options, with commas between them.
// Its errors give no option's value, which may be a secret.
func parseMountOptions(flags []string) (mountOptions, error) {
	if total := len(strings.Join(flags, "")); total > maxOptionBytes {
		return nil, csi.Invalidf("the mount options have %d bytes, and may have at most %d", total, maxOptionBytes)
	}
	var options mountOptions
	for _, flag := range flags {
		if strings.Count(flag, `"`)%2 != 0 {
			return nil, csi.Invalidf("the mount option %.40q has a quote that is not closed", optionName(flag))
		}
		for _, option := range splitOptions(flag) {
			if err := checkOption(option); err != nil {
				return nil, err
			}
			options = append(options, option)
		}
	}
	return options, nil
}

// splitOptions splits as mount(8) does, which keeps the commas between quotes that an SELinux context has.
func splitOptions(flag string) []string {
	var options []string
	quoted := false
	start := 0
	for i, c := range flag + "," {
		switch {
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			options = append(options, strings.TrimSpace(flag[start:i]))
			start = i + 1
		}
	}
	return slices.DeleteFunc(options, func(option string) bool { return option == "" })
}

func optionName(option string) string {
	name, _, _ := strings.Cut(option, "=")
	return name
}

func checkOption(option string) error {
	name := strings.ToLower(optionName(option))
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	switch {
	case strings.ContainsFunc(option, unicode.IsControl), strings.Contains(option, `\`), strings.ContainsAny(name, `" `):
		return csi.Invalidf("the mount option %.40q is malformed; use NAME or NAME=VALUE", name)
	case slices.Contains(refusedOptions, name), slices.ContainsFunc(refusedPrefixes, hasPrefix):
		return csi.Invalidf("the mount option %.40q is not allowed, since it reaches beyond the volume; remove it from mountOptions", name)
	}
	return nil
}

// readOnly reports whether ro comes after the last rw.
func (o mountOptions) readOnly() bool {
	for _, option := range slices.Backward(o) {
		if option == "ro" || option == "rw" {
			return option == "ro"
		}
	}
	return false
}

// argument returns the options for mount(8), where the last of ro and rw counts.
func (o mountOptions) argument(fsType string, readOnly bool) string {
	all := slices.Clone(o)
	if fsType == csi.XFS {
		all = append(all, "nouuid") // A clone has the UUID of its origin, which may be mounted here too.
	}
	if readOnly {
		return strings.Join(append(all, "ro"), ",")
	}
	return strings.Join(append(all, "rw"), ",")
}
