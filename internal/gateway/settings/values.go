package settings

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Device is /dev/nbdN or auto, and empty for "none".
type Device struct{ Path string }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Device) UnmarshalText(text []byte) error {
	d.Path = strings.TrimSpace(string(text))
	switch word := strings.ToLower(d.Path); word {
	case "none":
		d.Path = ""
	case device.Auto:
		d.Path = word
	default:
		if _, err := nbd.ParseDevicePath(d.Path); err != nil {
			return fmt.Errorf("%.80q is not a device; use auto, none, or a path such as /dev/nbd0", text)
		}
	}
	return nil
}

// Policy is a path policy by its name.
type Policy struct{ Value rtrs.Policy }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Policy) UnmarshalText(text []byte) (err error) {
	p.Value, err = rtrs.ParsePolicy(strings.ToLower(strings.TrimSpace(string(text))))
	return err
}

// Count is a whole number that is not negative.
type Count struct{ N int }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (c *Count) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(string(text)), "_", ""), 10, 32)
	if err != nil || n < 0 {
		return fmt.Errorf("%.80q is not a whole number of 0 or more", text)
	}
	c.N = int(n)
	return nil
}

type ioTimeout struct{ config.Duration }

func (t *ioTimeout) UnmarshalText(text []byte) error {
	if err := t.Duration.UnmarshalText(text); err != nil {
		return err
	}
	if d := t.Duration.Duration; d < 100*time.Millisecond || d > time.Hour {
		return fmt.Errorf("%v is out of range; give 100ms to 1h", d)
	}
	return nil
}

type queueDepth struct{ Count }

func (q *queueDepth) UnmarshalText(text []byte) error {
	err := q.Count.UnmarshalText(text)
	if err != nil || q.N < 1 || q.N > rtrs.MaxQueueDepth {
		return fmt.Errorf("%.80q is not a queue depth; give 1 to %d", text, rtrs.MaxQueueDepth)
	}
	return nil
}

type connections struct{ Count }

func (c *connections) UnmarshalText(text []byte) error {
	err := c.Count.UnmarshalText(text)
	if err != nil || c.N < 1 || c.N > rtrs.MaxConnections {
		return fmt.Errorf("%.80q is not a number of connections; give 1 to %d", text, rtrs.MaxConnections)
	}
	return nil
}
