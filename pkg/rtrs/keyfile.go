package rtrs

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// GenerateKey writes a new key to a new file that only its owner can read.
func GenerateKey(path string) error {
	secret := make([]byte, keyLen)
	rand.Read(secret)
	return writeKeyFile(path, fmt.Sprintf("# Key %s. Keep this file secret.\n%s%x\n", newKey(secret).id, keyPrefix, secret))
}

func writeKeyFile(path, text string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("key file %s: %w, and may be in use; choose another name", path, fs.ErrExist)
	}
	if err != nil {
		return fmt.Errorf("cannot create the key file: %w", err)
	}
	_, writeErr := f.WriteString(text)
	syncErr := f.Sync()
	closeErr := f.Close()
	if err := errors.Join(writeErr, syncErr, closeErr); err != nil {
		os.Remove(path)
		return fmt.Errorf("cannot write the key file: %w", err)
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // not every file system can, and the key is usable anyway
		dir.Close()
	}
	return nil
}

// LoadKeyring reads files of one or more keys, up to 16 in all. A client
// prefers the earlier ones. A file is refused if users beyond its owner and its
// group have access to it. The keys must all be full ones, or all read-only.
func LoadKeyring(paths ...string) (*Keyring, error) {
	if len(paths) == 0 {
		return nil, errors.New("no key file was given")
	}
	r := new(Keyring)
	for _, path := range paths {
		if err := r.load(path); err != nil {
			return nil, fmt.Errorf("key file %s: %w", path, err)
		}
	}
	return r, nil
}

func (r *Keyring) load(path string) error {
	text, err := readKeyFile(path)
	if err != nil {
		return err
	}
	return r.parse(text)
}

func readKeyFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", errors.Unwrap(err)
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return "", err
	case info.IsDir():
		return "", errors.New("it is a directory; name the file")
	case info.Mode()&0o007 != 0:
		return "", fmt.Errorf("other users have access to it (mode %04o); run chmod 600 on it, or chmod 640 to let its group read it", info.Mode().Perm())
	}
	text, err := io.ReadAll(io.LimitReader(f, maxKeyFile+1))
	if err != nil {
		return "", err
	}
	if len(text) > maxKeyFile {
		return "", errors.New("it is too large to be a key file; check the name")
	}
	return string(text), nil
}

// parse never quotes its input, which may be a damaged secret.
func (r *Keyring) parse(text string) error {
	found := false
	number := 0
	for line := range strings.Lines(text) {
		number++
		line = stripKeyLine(line)
		if line == "" {
			continue
		}
		prefix := keyPrefix
		readOnly := strings.HasPrefix(line, readOnlyPrefix)
		if readOnly {
			prefix = readOnlyPrefix
		}
		digits, ok := strings.CutPrefix(line, prefix)
		secret, err := hex.DecodeString(digits)
		if !ok || err != nil || len(secret) != keyLen {
			return fmt.Errorf("line %d is not %q and %d hexadecimal digits; copy the file again, or generate a new key",
				number, prefix, 2*keyLen)
		}
		if len(r.keys) > 0 && r.readOnly != readOnly {
			return fmt.Errorf("line %d: full and read-only keys cannot be used together; give only one kind", number)
		}
		r.readOnly = readOnly
		found = true
		k := newKey(secret)
		if r.choose(k.id[:]) == nil {
			r.keys = append(r.keys, k)
		}
		if len(r.keys) > maxKeyringSize {
			return fmt.Errorf("more than %d keys in all; remove the old ones", maxKeyringSize)
		}
	}
	if !found {
		return errors.New("it holds no key; generate one")
	}
	return nil
}

// stripKeyLine removes a line's comment and all its white space.
func stripKeyLine(line string) string {
	line, _, _ = strings.Cut(line, "#")
	// Files get joined with cat, so a byte-order mark can start any line.
	line = strings.ReplaceAll(line, "\ufeff", "")
	return strings.Join(strings.Fields(line), "")
}
