package csi

import (
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Busy lets one call at a time work on a volume. Its zero value is ready.
type Busy struct{ names sync.Map }

// Claim fails with the code Aborted while another call has claimed the name. The
// caller then tries again later, so no queue grows behind a call that is stuck.
func (b *Busy) Claim(name string) (release func(), err error) {
	_, taken := b.names.LoadOrStore(name, struct{}{})
	if taken {
		return nil, status.Errorf(codes.Aborted, "another operation on %s is under way; try again when it has ended", name)
	}
	return func() { b.names.Delete(name) }, nil
}
