package main

import "github.com/rmr-nbd/rmr/internal/rig"

// newKey returns the flags that give a daemon a new key.
func newKey(host *rig.Rig) []string {
	host.Run("rmr-nbd", "keygen", "key")
	return []string{"--key-file", host.Path("key")}
}

func tls(b *bench) {
	host := b.host(b.tmpfs)
	key := newKey(host)
	secure := b.newPool("TLS", host, setup{size: b.size, stord: key, client: key}).fill()
	if !secure.pool.Status().Member(1).Paths[0].Encrypted {
		b.Fatalf("the paths are not encrypted")
	}
	plain := b.newPool("no TLS", b.host(b.tmpfs), setup{size: b.size}).fill()

	rows := b.chosen(sixRows...)
	all := b.compare(rows, secure, plain)
	all.printRatios(rows, nil, secure, plain)
	all.printCosts(rows, secure, plain)
}
