package cli

import "github.com/rmr-nbd/rmr/pkg/rtrs"

// Keys loads the key files, and returns nil if there are none. Its errors have
// the status [ExitUsage].
func (s Security) Keys() (*rtrs.Keyring, error) {
	if len(s.KeyFiles) == 0 {
		return nil, nil
	}
	keys, err := rtrs.LoadKeyring(s.KeyPaths()...)
	if err != nil {
		return nil, Exit(ExitUsage, err)
	}
	return keys, nil
}
