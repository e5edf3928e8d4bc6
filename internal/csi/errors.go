package csi

import (
	"context"
	"errors"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// causes gives the code for each known cause of a failure. The first that matches counts.
var causes = []struct {
	err  error
	code codes.Code
}{
	{context.Canceled, codes.Canceled},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
	{rmr.ErrNoPool, codes.NotFound},
	{rmr.ErrNoSnapshot, codes.NotFound},
	{rmr.ErrNotAssigned, codes.FailedPrecondition},
	{rmr.ErrFenced, codes.FailedPrecondition},
	{rmr.ErrUnsupported, codes.FailedPrecondition},
	{rmr.ErrHeld, codes.Unavailable},
	{rmr.ErrNoHolder, codes.Unavailable},
	{rmr.ErrUnavailable, codes.Unavailable},
	{control.ErrWentAway, codes.Unavailable},
	{gateway.ErrStopping, codes.Unavailable},
	{gateway.ErrTooMany, codes.ResourceExhausted},
	{syscall.ENOSPC, codes.ResourceExhausted},
}

// Status gives an error its gRPC code, which is Internal if its cause is not
// known. It leaves alone nil, and an error that has a code.
func Status(err error) error { return StatusOr(codes.Internal, err) }

// StatusOr is [Status] with another code for a cause that is not known.
func StatusOr(unknown codes.Code, err error) error {
	if _, hasCode := status.FromError(err); hasCode {
		return err
	}
	for _, cause := range causes {
		if Is(err, cause.err) {
			return status.Error(cause.code, err.Error())
		}
	}
	return status.Error(unknown, err.Error())
}

// Is is errors.Is for an error that may have come from another gateway, as text.
func Is(err, target error) bool { return errors.Is(err, target) || control.Is(err, target) }

// Invalidf returns an error with the code InvalidArgument.
func Invalidf(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// Required refuses a field of a request that is empty.
func Required(field, value string) error {
	if value == "" {
		return Invalidf("the %s is missing", field)
	}
	return nil
}
