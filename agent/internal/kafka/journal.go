package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// appendTimeout is how long a request waits for the journal. Clients wait 30 s by default.
const appendTimeout = 10 * time.Second

// barrier makes the state and the ACLs current. An agent that knows itself cut off fails at once, so
// that the client tries another.
func (c *Call) barrier(ctx context.Context) error {
	if !c.Journal.Healthy() {
		return metadata.ErrUnavailable
	}
	err := c.Journal.Barrier(ctx)
	c.rules = c.Guard.Rules()
	return err
}

func (c *Call) append(ctx context.Context, command state.Command) metadata.Outcome {
	return c.appendAll(ctx, []state.Command{command})[0]
}

func (c *Call) appendAll(ctx context.Context, commands []state.Command) []metadata.Outcome {
	ctx, cancel := context.WithTimeout(ctx, appendTimeout)
	defer cancel()
	events := c.describeChanges(commands)
	outcomes := c.Journal.AppendAll(ctx, commands...)
	for i, outcome := range outcomes {
		if e, audited := events[i]; audited {
			e.Outcome, e.Cause = audit.OutcomeOf(outcome)
			c.Guard.Audit.Record(e)
		}
	}
	return outcomes
}

// changes gathers the commands of one request, so that they share entries.
type changes struct {
	commands []state.Command
	then     []func(metadata.Outcome)
}

func (ch *changes) add(command state.Command, then func(metadata.Outcome)) {
	ch.commands, ch.then = append(ch.commands, command), append(ch.then, then)
}

func (c *Call) commit(ctx context.Context, ch changes) {
	for i, outcome := range c.appendAll(ctx, ch.commands) {
		ch.then[i](outcome)
	}
}

// appendEnd is append for a command that may end a transaction. If it commits one, it is done only once the
// bucket knows, as a record is, unless all its topics are quick.
func (c *Call) appendEnd(ctx context.Context, id string, command state.Command) metadata.Outcome {
	ctx, cancel := context.WithTimeout(ctx, 2*appendTimeout)
	defer cancel()
	if err := c.BeforeEnd(ctx, id); err != nil {
		return metadata.Outcome{Err: fmt.Errorf("%w: %w", metadata.ErrNotAppended, err)}
	}
	outcome := c.append(ctx, command)
	if end, ok := command.(*state.EndTransaction); ok && end.Commit && outcome.Err == nil && outcome.Refusal == "" && !end.Answer(outcome.Result).Quick {
		if err := c.AwaitBucket(ctx); err != nil {
			return metadata.Outcome{Err: fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, err)}
		}
	}
	return outcome
}
