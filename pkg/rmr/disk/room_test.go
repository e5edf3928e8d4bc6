//go:build integration

package disk

import (
	"fmt"
	"os"
	"testing"
)

func wantZeroing(t *testing.T, d *Disk, wantPunch, wantInPlace bool) {
	t.Helper()
	if punch, inPlace := d.Zeroing(); punch != wantPunch || inPlace != wantInPlace {
		t.Errorf("Zeroing() = %v, %v; want %v, %v", punch, inPlace, wantPunch, wantInPlace)
	}
}

func TestAFileKnowsItsDiskFromTheOpenOn(t *testing.T) {
	for _, c := range []struct {
		fsType         string
		physical       int
		punch, inPlace bool
	}{
		{"ext4", 4096, true, true},
		{"xfs", 512, true, true},
		{"btrfs", 4096, true, true},
		{"tmpfs", 0, true, false},
		{"ramfs", 0, false, false},
	} {
		t.Run(c.fsType, func(t *testing.T) {
			var dir string
			if c.physical == 0 {
				dir = mount(t, "none", c.fsType, "")
			} else {
				dir = mountNew(t, c.fsType, c.physical)
			}
			content := fill(7, 1<<20)
			must(t, os.WriteFile(dir+"/vol.rmr", content, 0o600))
			d := mustOpen(t, dir+"/vol.rmr", Options{})
			wantZeroing(t, d, c.punch, c.inPlace)
			wantContent(t, d, 0, content)
			must(t, d.Zero(0, 65536, true))
			must(t, d.Zero(65536, 65536, false))
			wantZeroing(t, d, c.punch, c.inPlace)

			if logical, physical := d.Geometry(); logical != 512 || physical != c.physical {
				t.Errorf("Geometry() = %d, %d", logical, physical)
			}
			free, fixed, err := d.Room()
			if err != nil || fixed || c.physical != 0 && (free < 100<<20 || free > 300<<20) {
				t.Errorf("Room() = %d, %v, %v", free, fixed, err)
			}
			if c.physical == 0 {
				return
			}
			must(t, d.Close())
			for _, mode := range []Mode{Buffered, Direct} {
				folder, err := MeasureFolder(dir, mode)
				must(t, err)
				d := newFile(t, dir, mode, 1)
				if folder.Sector != d.SectorSize() || folder.PhysicalSector != c.physical || folder.Free < 100<<20 {
					t.Errorf("the folder is %+v, and a %v file in it has sectors of %d", folder, mode, d.SectorSize())
				}
				must(t, d.Close())
			}
		})
	}
}

func TestADeviceKnowsItselfFromTheOpenOn(t *testing.T) {
	for fsType, offloads := range map[string]bool{"tmpfs": true, "ramfs": false} {
		file := image(t, mount(t, "none", fsType, ""), testSize)
		d := mustOpen(t, loop(t, file, fmt.Sprint("--sector-size=", 4096)), Options{})
		wantZeroing(t, d, offloads, offloads)
		if logical, physical := d.Geometry(); logical != 4096 || physical != 4096 {
			t.Errorf("Geometry() = %d, %d", logical, physical)
		}
		if free, fixed, err := d.Room(); free != testSize || !fixed || err != nil {
			t.Errorf("Room() = %d, %v, %v", free, fixed, err)
		}
	}
}
