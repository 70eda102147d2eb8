package metadata

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata/state"
)

// ErrOlderAgents means that agents run which do not know a format.
var ErrOlderAgents = errors.New("older agents are running")

// Older returns the agents that do not know a format, draining and replaced ones included.
func (r *Roster) Older(than format.Version) (older []*Member) {
	for _, m := range r.sessions {
		if m.Reads < than {
			older = append(older, m)
		}
	}
	return older
}

// ReadyToFinalize reports whether the cluster's format is older than what every agent knows.
func (s *Slots) ReadyToFinalize() bool {
	r := s.Roster()
	return s.journal.Format() < format.Newest && len(r.Members) > 0 && len(r.Older(format.Newest)) == 0
}

// CheckFinalize refuses a format that this build, or any running agent, does not know.
func (j *Journal) CheckFinalize(ctx context.Context, to format.Version) error {
	if to > format.Newest {
		return fmt.Errorf("%w: this one knows formats up to %d: upgrade every agent first", ErrOlderAgents, format.Newest)
	}
	r, err := j.etcd.Roster(ctx)
	if err != nil {
		return err
	}
	var names []string
	for _, m := range r.Older(to) {
		names = append(names, fmt.Sprintf("%d at %s (%s)", m.NodeID, m.Addresses[0], m.Version))
	}
	if names != nil {
		return fmt.Errorf("%w: %s: upgrade or stop them first", ErrOlderAgents, strings.Join(names, ", "))
	}
	return nil
}

// Finalize raises the cluster's format. An older agent that joins meanwhile stops at the entry.
func (j *Journal) Finalize(ctx context.Context, to format.Version) error {
	if j.Format() >= to {
		return nil
	}
	if err := j.CheckFinalize(ctx, to); err != nil {
		return err
	}
	return j.RaiseFormat(ctx, to)
}

// RaiseFormat is Finalize for a cluster that can have no older agent.
func (j *Journal) RaiseFormat(ctx context.Context, to format.Version) error {
	for j.Format() < to {
		// Short of these two, it is the session that went, and the next will do.
		if _, err := j.Append(ctx, &state.RaiseFormat{To: to}); err != nil && (ctx.Err() != nil || j.Err() != nil || errors.Is(err, format.ErrNewer)) {
			return err
		}
	}
	return nil
}
