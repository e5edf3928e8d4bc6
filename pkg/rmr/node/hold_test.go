package node

import (
	"strings"
	"testing"
	"time"
)

func TestAWitnessIsHeldByNoGatewayThatHasLeft(t *testing.T) {
	const gateway, other = 7, 8
	// "first" is the first install of an epoch, and "other" is another gateway's release.
	for messages, wantHeld := range map[string]bool{
		"first":                            true,
		"release first":                    false,
		"release first install":            false,
		"first release install poll":       false,
		"first release other install poll": false,
		"first release release first":      false,
		"release first poll":               true,
		"first release first":              true,
		"first release release first poll": true,
		"first other":                      true,
	} {
		var h holder
		for message := range strings.FieldsSeq(messages) {
			switch message {
			case "first", "install":
				h.noteInstall(gateway, message == "first", nil, time.Now())
			case "poll":
				h.notePoll(gateway, nil, time.Now())
			case "release":
				h.release(gateway)
			case "other":
				h.release(other)
			}
		}
		if isHeld := h.gateway == gateway; isHeld != wantHeld {
			t.Errorf("after %s: held is %t", messages, isHeld)
		}
	}
}
