package registry

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// change appends what plan makes of a subject, and has it plan again whenever another agent was quicker. A nil command changes nothing.
func (s *Session) change(ctx context.Context, subject string, plan func() (state.Command, error)) (result state.Result, err error) {
	if err := s.Journal.Format().Allows("the schema registry", format.V2); err != nil {
		return result, Refuse(NotPermitted, "%s", err)
	}
	turn := s.turns[maphash.String(s.seed, subject)%uint64(len(s.turns))]
	if err := turn.Acquire(ctx, 1); err != nil {
		return result, err
	}
	result, err = s.appendPlanned(ctx, subject, plan)
	if turn.Release(1); err != nil {
		return result, err
	}
	return result, s.confirm(ctx)
}

func (s *Session) appendPlanned(ctx context.Context, subject string, plan func() (state.Command, error)) (result state.Result, err error) {
	for {
		command, err := plan()
		if command == nil || err != nil {
			return state.Result{}, err
		}
		if result, err = s.Journal.Append(ctx, command); result.Refusal == state.Outdated {
			continue
		}
		s.record(subject, command, metadata.Outcome{Result: result, Err: err})
		switch {
		case errors.Is(err, metadata.ErrOutcomeUnknown):
			return result, fmt.Errorf("the change may or may not have been made, and is safe to send again: %w", err)
		case err != nil:
			return result, err
		}
		return result, refused(result.Refusal)
	}
}

// record puts a change in the audit trail.
func (s *Session) record(subject string, command state.Command, outcome metadata.Outcome) {
	e := audit.Event{User: s.caller.User, Host: s.caller.Host, Action: s.action, Resource: "subject", Name: subject}
	if e.Outcome, e.Cause = audit.OutcomeOf(outcome); subject == "" {
		e.Resource = "registry"
	}
	switch c := command.(type) {
	case *state.RegisterSchema:
		e.Detail = fmt.Sprintf("version=%d id=%d", c.Version, c.Answer(outcome.Result))
	case *state.DeleteSchemas:
		if e.Detail = fmt.Sprint("permanent=", c.Permanent); c.Version != 0 {
			e.Detail = fmt.Sprintf("version=%d %s", c.Version, e.Detail)
		}
	case *state.AlterSubject:
		for _, name := range slices.Sorted(maps.Keys(c.Set)) {
			e.Detail = strings.TrimSpace(e.Detail + " " + name + "=" + c.Set[name])
		}
	}
	s.Guard.Audit.Record(e)
}

func refused(refusal state.Refusal) error {
	switch refusal {
	case "":
		return nil
	case state.SchemaReferredTo:
		return Refuse(ReferenceExists, "%s: delete the schemas that its /referencedby lists first", refusal)
	case state.OverCap:
		return Refuse(NotPermitted, "the registry or the subject holds as much as it may (see docs/limits.md): delete versions for good")
	}
	return Refuse(NotPermitted, "%s", refusal)
}
