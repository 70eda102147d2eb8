package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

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
	// ErrCommandTooLarge is an ErrNotAppended for a command over MaxCommandBytes.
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
	for i, command := range commands {
		encoded := state.EncodeCommand(command)
		if len(encoded) > MaxCommandBytes {
			for i := range outcomes[i:] {
				outcomes[len(tickets)+i].Err = ErrCommandTooLarge
			}
			break
		}
		tickets = append(tickets, &ticket{encoded: encoded})
	}
	if len(tickets) == 0 {
		return outcomes
	}
	done := make(chan struct{})
	tickets[len(tickets)-1].done = done
	j.queue.add(tickets)
	j.queue.collect(tickets, outcomes, j.await(ctx, done))
	return outcomes
}

type stage uint8

const (
	queued stage = iota
	sent
	settled
)

// ticket is one command on its way. Tickets settle in order.
type ticket struct {
	encoded []byte
	stage   stage
	outcome Outcome
	done    chan struct{} // set on the last of a caller's
}

func (t *ticket) settle(outcome Outcome) {
	t.stage, t.outcome = settled, outcome
	if t.done != nil {
		close(t.done)
	}
}

// flight is the one entry that has been sent and not yet applied.
type flight struct {
	writer, counter uint64
	tickets         []*ticket
	landed          chan struct{} // closed when the tickets have settled
}

// queue holds commands from Append until their outcome is known.
type queue struct {
	mu      sync.Mutex
	tickets []*ticket
	flight  *flight
	waiting chan struct{}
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
	size := 0
	for _, t := range q.tickets {
		if size += len(t.encoded); size > MaxCommandBytes {
			break
		}
		t.stage, encoded = sent, append(encoded, t.encoded)
	}
	if len(encoded) == 0 && counter > 1 {
		return nil, nil
	}
	q.flight = &flight{writer: writer, counter: counter, tickets: slices.Clone(q.tickets[:len(encoded)]), landed: make(chan struct{})}
	q.tickets = slices.Delete(q.tickets, 0, len(encoded))
	return q.flight, encoded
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
