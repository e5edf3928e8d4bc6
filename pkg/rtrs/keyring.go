package rtrs

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	keyLen         = 32
	keyIDLen       = 8
	keyPrefix      = "rtrs-key-1:"
	maxKeyringSize = 16
	maxKeyFile     = 64 << 10
)

// keyID names a key in handshakes and logs, and tells nothing of its secret.
type keyID [keyIDLen]byte

func (id keyID) String() string { return hex.EncodeToString(id[:]) }

type key struct {
	id keyID
	// proofKey is a function so that no way of printing a key shows it.
	proofKey func() []byte
}

func newKey(secret []byte) *key {
	derive := func(purpose string) []byte {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(purpose))
		return mac.Sum(nil)
	}
	proof := derive("rtrs 1 proof key")
	return &key{id: keyID(derive("rtrs 1 key id")), proofKey: func() []byte { return proof }}
}

// Keyring holds the keys that an [Endpoint] accepts. Two ends get along if they
// share any one, so a key can be replaced without a moment when none works.
type Keyring struct {
	keys []*key
}

// IDs returns the keys' public names, in order of preference.
func (r *Keyring) IDs() []string {
	ids := make([]string, len(r.keys))
	for i, k := range r.keys {
		ids[i] = k.id.String()
	}
	return ids
}

func (r *Keyring) offer() (ids []byte) {
	for _, k := range r.keys {
		ids = append(ids, k.id[:]...)
	}
	return ids
}

// choose returns the first of ids that r holds, or nil.
func (r *Keyring) choose(ids []byte) *key {
	for id := range slices.Chunk(ids, keyIDLen) {
		for _, k := range r.keys {
			if bytes.Equal(id, k.id[:]) {
				return k
			}
		}
	}
	return nil
}

func formatKeyIDs(ids []byte) string {
	var names []string
	for id := range slices.Chunk(ids, keyIDLen) {
		names = append(names, hex.EncodeToString(id))
	}
	return strings.Join(names, ", ")
}

// GenerateKey writes a new key to a new file that only its owner can read.
func GenerateKey(path string) error {
	secret := make([]byte, keyLen)
	rand.Read(secret)
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("key file %s: %w, and may be in use; choose another name", path, fs.ErrExist)
	} else if err != nil {
		return fmt.Errorf("cannot create the key file: %w", err)
	}
	_, err = fmt.Fprintf(f, "# Key %s. Keep this file secret.\n%s%x\n", newKey(secret).id, keyPrefix, secret)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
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
// group have access to it.
func LoadKeyring(paths ...string) (*Keyring, error) {
	if len(paths) == 0 {
		return nil, errors.New("no key file was given")
	}
	r := new(Keyring)
	for _, path := range paths {
		text, err := readKeyFile(path)
		if err == nil {
			err = r.parse(text)
		}
		if err != nil {
			return nil, fmt.Errorf("key file %s: %w", path, err)
		}
	}
	return r, nil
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
	if len(text) > maxKeyFile {
		return "", errors.New("it is too large to be a key file; check the name")
	}
	return string(text), err
}

// parse never quotes its input, which may be a damaged secret.
func (r *Keyring) parse(text string) error {
	found, number := false, 0
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		// Files get joined with cat, so a byte-order mark can start any line.
		line = strings.Join(strings.Fields(strings.ReplaceAll(line, "\ufeff", "")), "")
		if line == "" {
			continue
		}
		digits, ok := strings.CutPrefix(line, keyPrefix)
		secret, err := hex.DecodeString(digits)
		if !ok || err != nil || len(secret) != keyLen {
			return fmt.Errorf("line %d is not %q and %d hexadecimal digits; copy the file again, or generate a new key",
				number, keyPrefix, 2*keyLen)
		}
		found = true
		if k := newKey(secret); r.choose(k.id[:]) == nil {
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
