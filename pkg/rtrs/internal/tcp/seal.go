package tcp

// Sealed frames. Package crypto/tls copies each byte four times on its way, and reads
// only by calls that may block. So two ends that both can use TLS for the handshake alone,
// and then protect each frame themselves, with the cipher that TLS has chosen and with
// secrets that it exports. Encrypting is then the only pass over the data at either end.
//
// A frame is one byte with the length of its head, a record of the head, and a record of
// the data if it has any. Each direction numbers its records, and the number is the nonce.
// So a record that is changed, dropped, repeated or moved fails to open.

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"errors"
)

const (
	// sealedProtocol is the name by which the ends agree on sealed frames (ALPN, RFC 7301).
	sealedProtocol = "rtrs-sealed-1"
	clientLabel    = "EXPORTER-rtrs-sealed-1-client"
	serverLabel    = "EXPORTER-rtrs-sealed-1-server"

	secretLen = 32
	keyLen    = 16
	nonceLen  = 12
	tagLen    = 16
	// keyLifetime is the bytes of records after which the next key takes over. It is a
	// sixth of what RFC 8446 allows one key of AES-GCM.
	keyLifetime = 64 << 30
)

var errForged = errors.New("data was changed on the way (it fails authentication); check the network and the memory of both ends")

// agreedOnSealing leaves the frames inside TLS if that has chosen another cipher, as it does
// where a processor has no instructions for AES.
func agreedOnSealing(state *tls.ConnectionState) bool {
	return state.NegotiatedProtocol == sealedProtocol && state.CipherSuite == tls.TLS_AES_128_GCM_SHA256
}

// records seals or opens the records of one direction, in their order.
type records struct {
	secret []byte // of the next key
	aead   cipher.AEAD
	iv     [nonceLen]byte
	number uint64 // of the next record under this key
	left   int64  // bytes until the next key
	nonce  [nonceLen]byte
}

func exportRecords(state *tls.ConnectionState, label string) (*records, error) {
	secret, err := state.ExportKeyingMaterial(label, nil, secretLen)
	if err != nil {
		return nil, err
	}
	return &records{secret: secret}, nil
}

// rekey forgets the secret from which the key has come.
func (r *records) rekey() error {
	material, err := hkdf.Expand(sha256.New, r.secret, "rtrs sealed 1 key", keyLen+nonceLen+secretLen)
	if err != nil {
		return err
	}
	block, err := aes.NewCipher(material[:keyLen])
	if err != nil {
		return err
	}
	r.aead, err = cipher.NewGCM(block)
	if err != nil {
		return err
	}
	r.iv = [nonceLen]byte(material[keyLen:])
	r.secret = material[keyLen+nonceLen:]
	r.number = 0
	r.left = keyLifetime
	return nil
}

// next sets the key and the nonce for a record of n bytes, its tag included.
func (r *records) next(n int) error {
	if r.left <= 0 {
		if err := r.rekey(); err != nil {
			return err
		}
	}
	r.nonce = r.iv
	binary.BigEndian.PutUint64(r.nonce[4:], binary.BigEndian.Uint64(r.iv[4:])^r.number)
	r.number++
	r.left -= int64(n)
	return nil
}

// seal appends a record to wire.
func (r *records) seal(wire, plain []byte) ([]byte, error) {
	if err := r.next(len(plain) + tagLen); err != nil {
		return wire, err
	}
	return r.aead.Seal(wire, r.nonce[:], plain, nil), nil
}

// open fills plain, which is the start of the record or apart from it. After an error it holds
// nothing of the record.
func (r *records) open(plain, record []byte) error {
	if err := r.next(len(record)); err != nil {
		return err
	}
	if _, err := r.aead.Open(plain[:0], r.nonce[:], record, nil); err != nil {
		return errForged
	}
	return nil
}

// sealFrame appends a frame to wire. head is its prefix and header.
func (r *records) sealFrame(wire, head, data []byte) ([]byte, error) {
	wire, err := r.seal(append(wire, byte(len(head))), head)
	if err != nil || len(data) == 0 {
		return wire, err
	}
	return r.seal(wire, data)
}

// sealedLen is the length on the wire of a frame's data.
func sealedLen(size int) int {
	if size == 0 {
		return 0
	}
	return size + tagLen
}
