package disk

import (
	"io/fs"

	"golang.org/x/sys/unix"
)

// Geometry returns two sector sizes. The logical one is [Disk.SectorSize]. The
// physical one is the device's, also under a file, or 0 if no device is known.
func (d *Disk) Geometry() (logical, physical int) { return int(d.sector), d.physical }

// Room returns how many bytes a file's file system has available. For a device
// it returns the size, and says that this is fixed.
func (d *Disk) Room() (free int64, fixed bool, err error) {
	if d.device {
		size, err := d.Size()
		return size, true, err
	}
	if err := d.enter(); err != nil {
		return 0, false, d.fail("measure the room for", err)
	}
	defer d.leave()
	free, err = freeSpace(d.fd)
	return free, false, d.fail("measure the room for", err)
}

// Allocated returns how many bytes of its file system a file takes. For a device it is 0.
func (d *Disk) Allocated() (int64, error) {
	if err := d.enter(); err != nil {
		return 0, d.fail("measure", err)
	}
	defer d.leave()
	var st unix.Stat_t
	err := unix.Fstat(d.fd, &st)
	return st.Blocks * 512, d.fail("measure", err)
}

func freeSpace(fd int) (int64, error) {
	var st unix.Statfs_t
	err := unix.Fstatfs(fd, &st)
	return available(&st), err
}

// Folder is what [Disk.Room] and [Disk.Geometry] would say of a new file in a folder.
type Folder struct {
	Free                   int64
	Sector, PhysicalSector int
}

// MeasureFolder describes a folder for files that are opened in the given mode.
// It leaves nothing in the folder.
func MeasureFolder(path string, mode Mode) (Folder, error) {
	folder, err := measureFolder(path, mode)
	if err != nil {
		return Folder{}, &fs.PathError{Op: "measure", Path: path, Err: err}
	}
	return folder, nil
}

func measureFolder(path string, mode Mode) (Folder, error) {
	// Only a file tells the unit of direct I/O. Where none can be made, the folder
	// gives the default.
	fd, err := openPath(path, unix.O_RDWR|unix.O_TMPFILE)
	if err != nil {
		fd, err = openPath(path, unix.O_RDONLY|unix.O_DIRECTORY)
	}
	if err != nil {
		return Folder{}, err
	}
	defer unix.Close(fd)
	var file unix.Stat_t
	if err := unix.Fstat(fd, &file); err != nil {
		return Folder{}, err
	}
	var st unix.Statfs_t
	if err := unix.Fstatfs(fd, &st); err != nil {
		return Folder{}, err
	}
	kind := fileSystem(st.Type)
	sector := int64(minSector)
	if mode == Direct {
		sector, _ = kind.directAlignment(fd)
	}
	return Folder{
		Free:           available(&st),
		Sector:         int(sector),
		PhysicalSector: physicalSector(thisHost.devicesUnder(fd, kind, file.Dev)),
	}, nil
}
