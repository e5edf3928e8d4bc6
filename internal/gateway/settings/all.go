package settings

import (
	"slices"

	urfave "github.com/urfave/cli/v2"
)

// LoadAll returns the settings of a command that concerns no one pool, and the pools that
// have a table. They are those at the top of the file, with the members and the keys of
// every table. A flag replaces all of them.
func LoadAll(c *urfave.Context) (all Settings, pools []string, err error) {
	all, err = Load(c, "")
	if err != nil {
		return all, nil, err
	}
	for _, pool := range all.tables {
		s, err := Load(c, pool)
		if err != nil {
			return all, nil, err
		}
		all.Members = append(all.Members, s.Members...)
		for _, file := range s.KeyFiles {
			if !slices.Contains(all.KeyFiles, file) {
				all.KeyFiles = append(all.KeyFiles, file)
			}
		}
		if all.Encrypt == nil {
			all.Encrypt = s.Encrypt
		}
	}
	return all, all.tables, nil
}
