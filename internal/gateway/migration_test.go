package gateway

import (
	"strings"
	"testing"
	"time"
)

func TestHandOverTally(t *testing.T) {
	var tally handOverTally
	now := time.Now()
	logged := func(times int, gap time.Duration) (warnings int) {
		for range times {
			now = now.Add(gap)
			if tally.add(now) != "" {
				warnings++
			}
		}
		return warnings
	}
	if n := logged(20, 13*time.Second); n != 0 {
		t.Errorf("%d warnings for rare hand-overs", n)
	}
	if n := logged(100, time.Second); n != 2 {
		t.Errorf("%d warnings in 100 s", n)
	}
	if total, warning := tally.read(now); total != 120 || warning == "" {
		t.Errorf("%d, %q", total, warning)
	}
	if _, warning := tally.read(now.Add(oftenWindow)); warning != "" {
		t.Errorf("the warning stays: %s", warning)
	}
}

func TestMigratableExcludes(t *testing.T) {
	for flag, p := range map[string]PoolConfig{
		"--device":   {Device: "auto"},
		"--standby":  {Standby: true},
		"--takeover": {Takeover: true},
	} {
		p.Name = "vol"
		p.Migratable = true
		err := CheckPools([]PoolConfig{p})
		if err == nil || !strings.Contains(err.Error(), "cannot be combined with "+flag) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}
