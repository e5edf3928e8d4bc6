package control

import (
	"reflect"
	"testing"
)

// recordedSegment is of release 2, whose commands every later gateway must understand.
const recordedSegment = "\x01ABCDEFGHIJKLMNOPQRSTUVWXYZ" + "\x00\x00\x00\x00\x00\x00\x01\x02" + "\x00\x00\x00\x00\x00\x00\x03\x04" + "\x01data"

func TestRecordedSegment(t *testing.T) {
	header := segmentHeader{Tag: segmentTag, Offset: 0x102, Received: 0x304, Last: true}
	copy(header.Ticket[:], "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
	want := segment{header, []byte("data")}
	got, err := parseSegment([]byte(recordedSegment))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, %v; want %+v", got, err, want)
	}
	if now := string(want.encode()); now != recordedSegment {
		t.Errorf("it is now written as %q", now)
	}
}
