package transport

import "errors"

var (
	// ErrClosed is the cause once this end has closed a connection.
	ErrClosed = errors.New("closed")
	// ErrHungUp is the cause once the peer has closed it.
	ErrHungUp = errors.New("the peer closed the connection")
	// ErrProtocol marks input that a correct peer never sends.
	ErrProtocol = errors.New("the peer broke the protocol")
	// ErrSilent marks an abort for missed heartbeats. What is still unsent then
	// need not be delivered.
	ErrSilent = errors.New("no sign of life")
	// ErrMemlock marks a failure to register memory. A bare host name does not
	// fall back to TCP after it, since the operator can and should cure it.
	ErrMemlock = errors.New("cannot lock memory for RDMA")
)
