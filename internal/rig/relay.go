package rig

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"
)

// relayBacklog bounds the reads that a relay holds back on one connection.
const relayBacklog = 1024

// Relay stands before a storage daemon, and can delay or lose what is sent to it.
type Relay struct {
	// Front stands in for the daemon. Only its address works.
	Front *Stord
	// toDaemon is what happens to the bytes on their way there. Answers pass untouched.
	toDaemon cable
}

// cable is one direction of a relay.
type cable struct {
	delay  atomic.Int64
	filter atomic.Pointer[func(size int) bool]
}

func (c *cable) loses(size int) bool {
	passes := c.filter.Load()
	return passes != nil && !(*passes)(size)
}

// NewRelay passes connections on to the daemon's first address, until the test ends.
func NewRelay(s *Stord) *Relay {
	s.Host.T.Helper()
	l, err := net.Listen("tcp", Loopback()+":0")
	s.Host.Must(err)
	s.Host.T.Cleanup(func() { l.Close() })
	r := &Relay{Front: &Stord{Listen: []string{"tcp://" + l.Addr().String()}}}
	go r.accept(l, strings.TrimPrefix(s.Listen[0], "tcp://"))
	return r
}

// SetDelay applies to what arrives from now on.
func (r *Relay) SetDelay(d time.Duration) { r.toDaemon.delay.Store(int64(d)) }

// SetFilter has passes judge each piece that arrives from now on, by its size. A connection that has lost
// one piece stays open, and loses all that follow. Several goroutines call passes at once.
func (r *Relay) SetFilter(passes func(size int) bool) { r.toDaemon.filter.Store(&passes) }

func (r *Relay) accept(l net.Listener, address string) {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		daemon, err := net.Dial("tcp", address)
		if err != nil {
			client.Close()
			continue
		}
		go pass(daemon, client, &r.toDaemon)
		go pass(client, daemon, new(cable))
	}
}

// parcel is what one read has returned, and when it is to be passed on.
type parcel struct {
	data []byte
	due  time.Time
}

// pass keeps reading while it holds data back, as a long cable would.
func pass(to, from net.Conn, c *cable) {
	parcels := make(chan parcel, relayBacklog)
	defer close(parcels)
	go deliver(to, parcels)
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		lost := c.loses(n)
		if lost {
			_, _ = io.Copy(io.Discard, from)
			return
		}
		parcels <- parcel{append([]byte(nil), buffer[:n]...), time.Now().Add(time.Duration(c.delay.Load()))}
	}
}

func deliver(to net.Conn, parcels <-chan parcel) {
	defer to.Close()
	for p := range parcels {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // the other direction sees a broken connection too, and ends this one
	}
}
