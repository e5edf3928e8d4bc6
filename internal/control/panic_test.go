package control

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
)

func TestAPanicCostsOnlyItsCall(t *testing.T) {
	t.Setenv("RMR_RUN_DIR", t.TempDir())
	const (
		divide = Method[int, int]("divide")
		stream = Stream[bool]("stream")
	)
	var mux Mux
	divide.Handle(&mux, func(_ context.Context, n int, _ Progress) (int, error) { return 6 / n, nil })
	stream.Handle(&mux, func(_ context.Context, early bool) (Session, error) {
		if early {
			panic("early")
		}
		return func(net.Conn) { panic("late") }, nil
	})
	local, err := Listen("daemon", &mux)
	if err != nil {
		t.Fatal(err)
	}
	defer local.Close()

	_, err = stream.Open(t.Context(), local.Socket, true)
	expectText(t, err, "(early), so the outcome is unknown")
	conn, err := stream.Open(t.Context(), local.Socket, false)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if rest, err := io.ReadAll(conn); len(rest) > 0 || err != nil {
		t.Errorf("the stream ends with %q, %v", rest, err)
	}

	relay := NewRelayServer(&mux, func(string, string) error { return nil })
	relayed := Relayed(func(_ context.Context, message []byte) ([]byte, error) { return relay.Answer(message) }, "")
	for _, s := range []Socket{local.Socket, relayed} {
		_, err := divide.Call(t.Context(), s, 0, nil)
		expectText(t, err, "divide by zero), so the outcome is unknown")
		if !errors.Is(err, ErrWentAway) || !errors.Is(err, ErrPanicked) {
			t.Errorf("%v passes for a refusal", err)
		}
		if n, err := divide.Call(t.Context(), s, 2, nil); n != 3 || err != nil {
			t.Errorf("the next call gives %d, %v", n, err)
		}
	}
}
