// Package releases has only tests. They play a later release in the member protocol,
// and show that the real daemons of today and of release 1 refuse what it leaves behind.
//
//	go test -tags integration ./pkg/rmr/internal/releases
package releases
