package control

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"
)

// Stream names a call after which the connection belongs to another protocol. What the daemon
// holds for the stream thus ends with the connection, even if the caller is killed. A relayed
// stream then ends when its lease does.
type Stream[Request any] string

// Session is the daemon's side of a stream. It is called once for each request that is accepted,
// even if the caller has gone.
type Session func(net.Conn)

type streamHandler func(context.Context, json.RawMessage) (Session, error)

// Handle has f accept or refuse each request. When the server closes, so do the connections.
func (m Stream[Request]) Handle(mux *Mux, f func(context.Context, Request) (Session, error)) {
	if mux.streams == nil {
		mux.streams = map[string]streamHandler{}
	}
	mux.streams[string(m)] = func(ctx context.Context, raw json.RawMessage) (Session, error) {
		var request Request
		if err := json.Unmarshal(raw, &request); err != nil {
			return nil, fmt.Errorf("the daemon cannot read the %s request: %w", m, err)
		}
		return f(ctx, request)
	}
}

func (mux *Mux) serveStream(ctx context.Context, conn *net.UnixConn, c call, handle streamHandler, send func(reply)) {
	// The session may close conn early. With this second descriptor the caller sees the
	// end only when the session has returned, and so has let go of all that it held.
	duplicate, err := conn.File()
	if err != nil {
		send(reply{Error: new(err.Error())})
		return
	}
	defer duplicate.Close()
	mux.runStream(ctx, conn, c, handle, send)
}

func (mux *Mux) runStream(ctx context.Context, conn net.Conn, c call, handle streamHandler, send func(reply)) {
	session, answer := mux.acceptStream(ctx, c, handle)
	send(answer)
	if answer.Error != nil {
		return
	}
	_ = conn.SetWriteDeadline(time.Time{})
	stopWatching := context.AfterFunc(ctx, func() { conn.Close() })
	defer stopWatching()
	defer mux.recoverPanic(c.Method, func(reply) {}) // The connection now carries another protocol, so it only ends.
	session(conn)
}

func (mux *Mux) acceptStream(ctx context.Context, c call, handle streamHandler) (_ Session, answer reply) {
	defer mux.recoverPanic(c.Method, func(r reply) { answer = r })
	session, err := handle(ctx, c.Request)
	if err != nil {
		return nil, failure(err)
	}
	return session, reply{}
}

// Open starts a stream with the daemon at s. ctx bounds only the opening.
// The errors are those of [Method.Call].
func (m Stream[Request]) Open(ctx context.Context, s Socket, request Request) (net.Conn, error) {
	raw, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	conn, err := s.dialStream(ctx)
	if err != nil {
		return nil, err
	}
	stopWatching := context.AfterFunc(ctx, func() { conn.Close() })
	answer, err := askForStream(conn, call{string(m), raw})
	inTime := stopWatching()
	switch {
	case !inTime:
		err = fmt.Errorf("gave up waiting for the daemon: %w", ctx.Err())
	case err != nil:
		err = fmt.Errorf("%w (%w); see its log, and run the command again", ErrWentAway, err)
	case answer.Error != nil:
		err = answer.err()
	default:
		return conn, nil
	}
	conn.Close()
	return nil, err
}

func (s Socket) dialStream(ctx context.Context) (net.Conn, error) {
	if s.IsRelayed() {
		return s.relay.dial(ctx)
	}
	return dial(ctx, s.Path)
}

// askForStream sends no newline, which the daemon could leave unread and take for the start of
// the stream. It reads the answer byte by byte, since the stream follows it at once.
func askForStream(conn net.Conn, c call) (answer reply, err error) {
	request, err := json.Marshal(c)
	if err != nil {
		return answer, err
	}
	if _, err := conn.Write(request); err != nil {
		return answer, err
	}
	var line []byte
	next := make([]byte, 1)
	for next[0] != '\n' && len(line) < maxRequest {
		if _, err := io.ReadFull(conn, next); err != nil {
			return answer, err
		}
		line = append(line, next[0])
	}
	err = json.Unmarshal(line, &answer)
	return answer, err
}
