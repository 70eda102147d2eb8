package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// MaxCommandBytes caps one command, and the commands of one entry together. etcd refuses a request over
// 1.5 MiB, and the append's keys need room too. Commands that do not fit wait for the next entry.
const MaxCommandBytes = 1 << 20

var (
	// ErrNotAppended means that the command is not in the journal and never will be.
	ErrNotAppended = errors.New("not appended")
	// ErrOutcomeUnknown means that the command may have been applied, or may yet be.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrCommandTooLarge is an ErrNotAppended for a command over MaxCommandBytes, or over what etcd takes.
	ErrCommandTooLarge = fmt.Errorf("%w: the command is larger than a journal entry", ErrNotAppended)

	errSessionLost = errors.New("the agent lost its etcd session")
)

// Outcome is what became of one command: its result, or ErrNotAppended, or ErrOutcomeUnknown.
type Outcome struct {
	state.Result
	Err error
}

// Append puts a command in the journal, at most once, and returns what applying it gave. An error is
// ErrNotAppended or ErrOutcomeUnknown. While etcd is away it waits, so ctx needs a deadline.
func (j *Journal) Append(ctx context.Context, command state.Command) (state.Result, error) {
	outcome := j.AppendAll(ctx, command)[0]
	return outcome.Result, outcome.Err
}

// AppendAll is Append for several commands, in order. They may share entries. If one is not
// appended, none after it is.
func (j *Journal) AppendAll(ctx context.Context, commands ...state.Command) []Outcome {
	outcomes := make([]Outcome, len(commands))
	tickets := make([]*ticket, 0, len(commands))
	cluster := j.Format()
	for _, command := range commands {
		t, err := newTicket(cluster, command)
		if takesRoom(command) && j.isFull() {
			err = fmt.Errorf("%w: %w", ErrNotAppended, ErrEtcdFull)
		}
		if err != nil {
			for i := len(tickets); i < len(outcomes); i++ {
				outcomes[i].Err = err
			}
			break
		}
		tickets = append(tickets, t)
	}
	if len(tickets) > 0 {
		j.submit(ctx, tickets, outcomes)
	}
	return outcomes
}

func (j *Journal) submit(ctx context.Context, tickets []*ticket, outcomes []Outcome) {
	c := &caller{last: tickets[len(tickets)-1], done: make(chan struct{})}
	for _, t := range tickets {
		t.caller = c
	}
	j.queue.add(tickets)
	j.queue.collect(tickets, outcomes, j.await(ctx, c.done))
}

// maxPackedBytes bounds the commands that share an entry, and so the time for which applying it holds the state.
const maxPackedBytes = 4 << 10

type stage uint8

const (
	queued stage = iota
	sent
	settled
)

// ticket is one command on its way. Tickets settle in order.
type ticket struct {
	encoded []byte
	luggage []byte
	format  format.Version
	stage   stage
	outcome Outcome
	caller  *caller
}

// caller is one call of AppendAll. done is closed when its last ticket settles.
type caller struct {
	last *ticket
	done chan struct{}
}

func newTicket(cluster format.Version, command state.Command) (*ticket, error) {
	if err := state.Allows(cluster, command); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotAppended, err)
	}
	t := &ticket{encoded: state.EncodeCommand(command), format: state.FormatOf(command)}
	if len(t.encoded) > MaxCommandBytes {
		return nil, ErrCommandTooLarge
	}
	return t, nil
}

func (t *ticket) settle(outcome Outcome) {
	t.stage, t.outcome = settled, outcome
	if t == t.caller.last {
		close(t.caller.done)
	}
}

// flight is the one entry that has been sent and not yet applied.
type flight struct {
	writer, counter uint64
	tickets         []*ticket
	// format is the oldest that can hold its commands, and bytes is their size with the luggage.
	format  format.Version
	bytes   int
	luggage []byte
	landed  chan struct{} // closed when the tickets have settled
}

// queue holds commands from Append until their outcome is known.
type queue struct {
	mu      sync.Mutex
	tickets []*ticket
	flight  *flight
	waiting chan struct{}
	// entryBytes is how much an entry of several commands may hold. It falls if etcd refuses that.
	entryBytes int
}

func (q *queue) add(tickets []*ticket) {
	q.mu.Lock()
	q.tickets = append(q.tickets, tickets...)
	q.mu.Unlock()
	signal(q.waiting)
}

// collect reads the tickets' outcomes, and withdraws those that have not been sent.
func (q *queue) collect(tickets []*ticket, outcomes []Outcome, cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, t := range tickets {
		switch t.stage {
		case queued:
			t.settle(Outcome{Err: fmt.Errorf("%w: %w", ErrNotAppended, cause)})
		case sent:
			outcomes[i].Err = fmt.Errorf("%w: %w", ErrOutcomeUnknown, cause)
			continue
		}
		outcomes[i] = t.outcome
	}
	if cause != nil {
		q.tickets = slices.DeleteFunc(q.tickets, func(t *ticket) bool { return t.stage == settled })
	}
}

// launch takes as many commands as fit one entry. It returns nil if there are none, unless the
// entry is a session's first.
func (q *queue) launch(writer, counter uint64) (*flight, [][]byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var encoded [][]byte
	var packed int
	f := &flight{writer: writer, counter: counter, landed: make(chan struct{})}
	for _, t := range q.tickets {
		size := len(t.encoded) + len(t.luggage)
		if packed += len(t.encoded); (f.bytes+size > q.entryBytes || packed > maxPackedBytes) && len(encoded) > 0 || t.luggage != nil && f.luggage != nil {
			break
		}
		if t.luggage != nil {
			f.luggage = t.luggage
		}
		t.stage, encoded = sent, append(encoded, t.encoded)
		f.tickets, f.format, f.bytes = append(f.tickets, t), max(f.format, t.format), f.bytes+size
	}
	if len(encoded) == 0 && counter > 1 {
		return nil, nil
	}
	q.flight, q.tickets = f, slices.Delete(q.tickets, 0, len(encoded))
	return f, encoded
}

// recall takes back an entry that etcd refused as too large, and reports whether smaller ones can hold
// its commands. If not, its one command fails, with those that the same caller put after it.
func (q *queue) recall() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	f := q.flight
	if f == nil {
		return true // a reload gave up on it
	}
	for _, t := range f.tickets {
		t.stage = queued
	}
	q.flight, q.tickets = nil, append(f.tickets, q.tickets...)
	if len(f.tickets) != 1 {
		q.entryBytes = f.bytes / 2
		return true
	}
	for caller := q.tickets[0].caller; len(q.tickets) > 0 && q.tickets[0].caller == caller; q.tickets = q.tickets[1:] {
		q.tickets[0].settle(Outcome{Err: ErrCommandTooLarge})
	}
	return false
}

// applied hands out the results if the entry is the one in flight.
func (q *queue) applied(h state.Header, results []state.Result) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if f := q.flight; f != nil && f.writer == h.Writer && f.counter == h.Counter {
		q.land(func(i int) Outcome { return Outcome{Result: results[i]} })
	}
}

// stateReplaced gives up on the entry in flight if it may lie inside the checkpoint, which has no results.
func (q *queue) stateReplaced(s *state.State) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if f := q.flight; f != nil && (s.Sessions[f.writer] == nil || s.Sessions[f.writer].Counter >= f.counter) {
		q.land(func(int) Outcome {
			return Outcome{Err: fmt.Errorf("%w: a checkpoint overtook its entry", ErrOutcomeUnknown)}
		})
	}
}

// sessionLost fails every command. The caller has caught up since the session ended, so an entry that
// is still in flight never landed.
func (q *queue) sessionLost() {
	q.mu.Lock()
	defer q.mu.Unlock()
	failed := Outcome{Err: fmt.Errorf("%w: %w", ErrNotAppended, errSessionLost)}
	if q.flight != nil {
		q.land(func(int) Outcome { return failed })
	}
	for _, t := range q.tickets {
		t.settle(failed)
	}
	q.tickets = nil
}

func (q *queue) land(outcome func(int) Outcome) {
	for i, t := range q.flight.tickets {
		t.settle(outcome(i))
	}
	close(q.flight.landed)
	q.flight = nil
}
