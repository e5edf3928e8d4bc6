//go:build guest

package main

import (
	"os"
	"testing"
)

// The scripts of a folder run side by side on one kernel, so no two may use the same name for a pool.
func TestGuestScripts(t *testing.T) {
	t.Run("quick", func(t *testing.T) { runScripts(t, "testdata/guest") })
	if os.Getenv("RMR_SOAK") == "1" {
		t.Run("soak", func(t *testing.T) { runScripts(t, "testdata/soak") })
	}
}
