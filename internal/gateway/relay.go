package gateway

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// ErrLocalOnly refuses a command from another host that is not on the list of relayed methods.
var ErrLocalOnly = errors.New("this command works only on the gateway's own host")

// The methods and streams that any host with the key may call. They are input from the network, so
// none may name a file or a device, or act on one other than the pool's own.
var (
	relayedQuestions = []string{
		string(GetStatus), string(AwaitServing), string(GetRooms), string(WouldOverwrite),
		string(PlanRecovery), string(CheckUpgrade), string(ListSnapshots),
	}
	relayedActions = []string{
		string(ResetStats), string(Grow), string(Set), string(SetLimits), string(PauseSync),
		string(AddMember), string(AddWitness), string(RemoveMember), string(ReplaceMember), string(DisableMember), string(EnableMember),
		string(AddPath), string(RemovePath), string(DisconnectPath), string(ReconnectPath),
		string(Assign), string(Unassign), string(SetProperty),
		string(Scrub), string(Recover), string(Upgrade),
		string(CreateSnapshot), string(DeleteSnapshot), string(SetSnapshots), string(Rollback), string(AbandonRollback),
		string(CloneSnapshot), string(ReadSnapshot), string(OverwriteUnattached),
	}
)

// forward has a standby pass a message to the holder, so that a command on its host needs neither key nor members.
const forward = control.Method[[]byte, []byte]("forward")

func (v *volume) forward(ctx context.Context, message []byte) ([]byte, error) {
	relay, err := v.client.Relay(v.config.Name, v.knownMembers())
	if err != nil {
		return nil, err
	}
	defer relay.Close()
	return relay.Send(ctx, message)
}

// relayedCommands gives the commands from other hosts to the handlers of a pool's control socket.
type relayedCommands struct {
	server atomic.Pointer[control.RelayServer] // nil until the handlers exist, which need the open pool
}

func (r *relayedCommands) serve(v *volume, mux *control.Mux) {
	r.server.Store(control.NewRelayServer(mux, v.admitRelayed))
}

func (r *relayedCommands) answer(message []byte) ([]byte, error) {
	server := r.server.Load()
	if server == nil {
		return nil, errors.New("its gateway is starting; try again")
	}
	return server.Answer(message)
}

func (v *volume) admitRelayed(method, from string) error {
	if slices.Contains(relayedQuestions, method) {
		return nil
	}
	from = fmt.Sprintf("%.100s", from)
	if !slices.Contains(relayedActions, method) {
		v.log.Warn().Str("command", method).Str("from", from).Msg("refused a command from another host")
		return v.wrap(fmt.Errorf("%s: %w", method, ErrLocalOnly))
	}
	v.log.Info().Str("command", method).Str("from", from).Msg("a command has come from another host")
	return nil
}

// Relay is the way to a pool's holder on any host, through the members.
type Relay struct {
	pool    string
	process string
	send    func(context.Context, []byte) ([]byte, error)
	close   func()
}

// RelayTo dials the members in the background. Close the relay before the client.
func (c *Client) RelayTo(pool string, members [][]rtrs.Addr) (*Relay, error) {
	relay, err := c.Relay(pool, members)
	if err != nil {
		return nil, err
	}
	return &Relay{pool: pool, process: c.process, send: relay.Send, close: relay.Close}, nil
}

// Relay returns the way to the holder through a gateway on this host that stands by.
func (r Remote) Relay() *Relay {
	send := func(ctx context.Context, message []byte) ([]byte, error) {
		return forward.Call(ctx, r.Socket, message, nil)
	}
	host, _ := os.Hostname() // It is only for the holder's log.
	return &Relay{pool: r.Status.Pool, process: holderName(host), send: send, close: func() {}}
}

// Close gives the sessions back.
func (r *Relay) Close() { r.close() }

// Find returns the holder, or an error that matches [rmr.ErrNoHolder] if there is none.
func (r *Relay) Find(ctx context.Context) (Remote, error) {
	found, err := ask(ctx, control.Relayed(r.carry, r.process))
	if err != nil {
		return Remote{}, err
	}
	if found.Status.Gateway == nil {
		return Remote{}, fmt.Errorf("pool %s: its holder is not an rmr-nbd", r.pool)
	}
	found.Socket = control.Relayed(r.carry, r.process) // one that has not been used
	return found, nil
}

// carry is a [control.Carrier]. Whether a lost message has arrived does not matter, since each is safe to repeat.
func (r *Relay) carry(ctx context.Context, message []byte) ([]byte, error) {
	answer, err := r.send(ctx, message)
	switch {
	case control.Is(err, rmr.ErrNoHolder):
		return nil, carrierError{err.Error(), []error{control.ErrNotRunning, rmr.ErrNoHolder}}
	case control.Is(err, rmr.ErrOutcomeUnknown):
		cause := strings.TrimSuffix(err.Error(), "; "+rmr.ErrOutcomeUnknown.Error())
		return nil, carrierError{cause, []error{control.ErrWentAway}}
	}
	return answer, err
}

// carrierError matches errors whose texts it does not repeat.
type carrierError struct {
	text    string
	matches []error
}

func (e carrierError) Error() string   { return e.text }
func (e carrierError) Unwrap() []error { return e.matches }
