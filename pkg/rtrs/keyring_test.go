package rtrs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var (
	keyA = keyPrefix + strings.Repeat("a1", keyLen)
	keyB = keyPrefix + strings.Repeat("b2", keyLen)
)

func keyFile(t *testing.T, text string, mode fs.FileMode) string {
	path := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	must(t, os.Chmod(path, mode))
	return path
}

func TestGenerateKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	must(t, GenerateKey(path))
	first, err := LoadKeyring(path)
	must(t, err)
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	wantIs(t, GenerateKey(path), fs.ErrExist)
	again, err := LoadKeyring(path)
	must(t, err)
	if !slices.Equal(first.IDs(), again.IDs()) || slices.Equal(first.IDs(), testKeys(t).IDs()) {
		t.Error("the key was overwritten, or is the same as another")
	}
	link := path + ".link"
	must(t, os.Symlink(path+".target", link))
	wantIs(t, GenerateKey(link), fs.ErrExist)
	wantIs(t, GenerateKey(filepath.Join(path+".absent", "key")), fs.ErrNotExist)
}

func TestLoadKeyringIsTolerant(t *testing.T) {
	want, err := LoadKeyring(keyFile(t, keyA, 0o600), keyFile(t, keyB, 0o400))
	must(t, err)
	for _, text := range []string{
		keyA + "\n" + keyB + "\n",
		"\ufeff" + keyA + "\r\n\r\n\ufeff# the next one\r\n" + keyB + "\r\n",
		"  \t" + keyA + "  # old\n" + keyPrefix + " " + strings.Repeat("B2", keyLen) + "\u00a0\n" + keyA,
	} {
		got, err := LoadKeyring(keyFile(t, text, 0o600))
		if err != nil || len(got.IDs()) != 2 || !slices.Equal(got.IDs(), want.IDs()) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestLoadKeyringRefuses(t *testing.T) {
	var many strings.Builder
	for i := range maxKeyringSize + 1 {
		fmt.Fprintf(&many, "%s%064x\n", keyPrefix, i)
	}
	for path, want := range map[string]string{
		keyFile(t, keyA, 0o644):                           "(mode 0644); run chmod 600",
		keyFile(t, keyA, 0o604):                           "mode 0604",
		keyFile(t, keyA, 0o602):                           "mode 0602",
		keyFile(t, "# nothing\n", 0o600):                  "holds no key",
		keyFile(t, keyB+"\n"+keyA[:len(keyA)-2], 0o600):   "line 2 is not",
		keyFile(t, keyA[len(keyPrefix):], 0o600):          "line 1 is not",
		keyFile(t, many.String(), 0o600):                  "more than 16 keys",
		keyFile(t, strings.Repeat(keyA+"\n", 999), 0o600): "too large",
		t.TempDir():                          "directory",
		filepath.Join(t.TempDir(), "absent"): "no such file",
	} {
		_, err := LoadKeyring(path)
		if wantText(t, err, path, want); strings.Contains(err.Error(), "a1a1a1") {
			t.Errorf("the error quotes the key: %v", err)
		}
	}
	_, err := LoadKeyring()
	wantText(t, err, "no key file")
}

// A key of root:rmr has mode 0640. Kubernetes mounts a secret with 0440, and
// systemd's credentials show the same, since the mask of an access list is the group's bits.
func TestAKeyMayBeSharedWithItsGroup(t *testing.T) {
	for _, mode := range []fs.FileMode{0o640, 0o440, 0o660} {
		if _, err := LoadKeyring(keyFile(t, keyA, mode)); err != nil {
			t.Errorf("mode %04o: %v", mode, err)
		}
	}
}

func TestKeysDoNotPrint(t *testing.T) {
	keys := testKeys(t)
	secret := keys.keys[0].proofKey()
	for _, verb := range []string{"%v", "%+v", "%#v", "%x", "%d"} {
		text := fmt.Sprintf(verb+verb+verb, Config{Keys: keys}, *keys, *keys.keys[0])
		if part := fmt.Sprintf(verb, secret); strings.Contains(text, part[len(part)/2:len(part)-1]) {
			t.Errorf("%s shows the key", verb)
		}
	}
}
