package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// appendTimeout is how long a request waits for the journal. Clients wait 30 s by default.
const appendTimeout = 10 * time.Second

// barrier makes the state and the ACLs current. An agent that knows itself cut off fails at once, so
// that the client tries another.
func (c *conn) barrier(ctx context.Context) error {
	if !c.Journal.Healthy() {
		return metadata.ErrUnavailable
	}
	err := c.Journal.Barrier(ctx)
	c.rules = c.Guard.Rules()
	return err
}

func (c *conn) append(ctx context.Context, command state.Command) metadata.Outcome {
	return c.appendAll(ctx, []state.Command{command})[0]
}

func (c *conn) appendAll(ctx context.Context, commands []state.Command) []metadata.Outcome {
	ctx, cancel := context.WithTimeout(ctx, appendTimeout)
	defer cancel()
	return c.Journal.AppendAll(ctx, commands...)
}

// changes gathers the commands of one request, so that they share entries.
type changes struct {
	commands []state.Command
	then     []func(metadata.Outcome)
}

func (ch *changes) add(command state.Command, then func(metadata.Outcome)) {
	ch.commands, ch.then = append(ch.commands, command), append(ch.then, then)
}

func (c *conn) commit(ctx context.Context, ch changes) {
	for i, outcome := range c.appendAll(ctx, ch.commands) {
		ch.then[i](outcome)
	}
}

// problem is a Kafka error code with its explanation. The zero value is success.
type problem struct {
	code    int16
	message *string
}

func fail(err *kerr.Error, format string, args ...any) problem {
	return problem{code: err.Code, message: new(fmt.Sprintf(format, args...))}
}

func (p problem) failed() bool { return p.code != 0 }

func (p problem) fields() (int16, *string) { return p.code, p.message }

// noEtcd is an admin request's answer when its barrier fails.
var noEtcd = fail(kerr.RequestTimedOut, "the agent cannot reach etcd: try again")

// problemOf is an admin request's answer for what became of its command.
func problemOf(outcome metadata.Outcome) problem {
	switch {
	case errors.Is(outcome.Err, metadata.ErrCommandTooLarge):
		return fail(kerr.InvalidRequest, "the change is larger than %d bytes: split it", metadata.MaxCommandBytes)
	case errors.Is(outcome.Err, metadata.ErrNotAppended):
		return noEtcd
	case outcome.Err != nil:
		return fail(kerr.RequestTimedOut, "etcd did not answer in time, and the change may or may not have been made: check, and try again")
	case outcome.Refusal != 0:
		return refused(outcome.Refusal)
	}
	return problem{}
}

func refused(r state.Refusal) problem {
	switch r {
	case 0:
		return problem{}
	case state.OverCap:
		return fail(kerr.PolicyViolation, "the cluster holds as many of these as it may (see docs/limits.md): delete some")
	case state.TopicNameCollides:
		return fail(kerr.InvalidTopicException, "a topic exists whose name differs only in '.' and '_': choose another name")
	}
	return fail(kerr.TypedErrorForCode(int16(r)), "%s", kerr.TypedErrorForCode(int16(r)).Description)
}

// coordinatorCode is a transaction request's answer for what became of its command.
// PRODUCER_FENCED is only for versions that know it.
func coordinatorCode(outcome metadata.Outcome, knowsFenced bool) int16 {
	switch {
	case errors.Is(outcome.Err, metadata.ErrCommandTooLarge):
		return kerr.InvalidRequest.Code
	case outcome.Err != nil:
		return kerr.CoordinatorNotAvailable.Code
	case outcome.Refusal == state.ProducerFenced && !knowsFenced:
		return kerr.InvalidProducerEpoch.Code
	}
	return int16(outcome.Refusal)
}
