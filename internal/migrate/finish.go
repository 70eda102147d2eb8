package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/internal/wait"
)

// Outcome is what Finish did.
type Outcome struct {
	// Opened lists the topics that take writes now, and not before.
	Opened []string `json:"opened"`
	// ActiveGroups still have members on the source, and offsets in an opened topic. Their later commits are not copied.
	ActiveGroups []string  `json:"active_groups"`
	Failures     []Failure `json:"failures"`
}

// Finish copies the rest, and opens each topic that has been still on the source for at least as long as quiet.
// confirm is asked first, with the topics that are not open yet.
func (m *Migration) Finish(ctx context.Context, quiet time.Duration, confirm func([]string) error, watch func(func() Progress)) (Outcome, error) {
	outcome := Outcome{Opened: []string{}, ActiveGroups: []string{}, Failures: []Failure{}}
	topics, err := m.steadySurvey(ctx)
	if topics = slices.DeleteFunc(topics, func(t *topic) bool { return t.stage == Finished }); err != nil || len(topics) == 0 {
		return outcome, err
	}
	if err := confirm(namesOf(topics)); err != nil {
		return outcome, err
	}
	before, err := m.steadySurvey(ctx) // the answer may have been long in coming
	if err != nil {
		return outcome, err
	}
	quietUntil := time.Now().Add(quiet)
	copies, troubles, err := m.copy(ctx, true, watch)
	if err != nil || !wait.For(ctx, time.Until(quietUntil)) {
		return outcome, cmp.Or(err, ctx.Err())
	}
	var pending map[string]string
	if err := persist(ctx, func(ctx context.Context) (err error) {
		pending, err = m.pendingOffsets(ctx)
		return err
	}); err != nil {
		return outcome, err
	}
	// Without its groups' offsets, ACLs or schemas, a topic is not ready for its applications.
	if lacking := m.followToEnd(ctx, copies, true); len(lacking) > 0 {
		maps.Copy(troubles, lacking)
		outcome.Failures = failuresOf(troubles)
		return outcome, ctx.Err()
	}
	after, err := m.steadySurvey(ctx)
	if err != nil {
		return outcome, err
	}
	var ready []string
	was, followed := byName(before), byName(copies)
	for _, t := range after {
		if t.stage == Finished || troubles[t.name] != nil {
			continue
		}
		switch err := t.unready(was[t.name], pending[t.name]); {
		case err != nil:
			troubles[t.name] = err
		case followed[t.name] == nil:
			troubles[t.name] = errors.New("it was not being copied a moment ago: try again")
		default:
			ready = append(ready, t.name)
		}
	}
	outcome.Opened, outcome.Failures = m.open(ctx, ready, troubles), failuresOf(troubles)
	outcome.ActiveGroups = m.activeIn(ctx, outcome.Opened)
	return outcome, nil
}

func namesOf(topics []*topic) (names []string) {
	for _, t := range topics {
		names = append(names, t.name)
	}
	return names
}

func byName(topics []*topic) map[string]*topic {
	named := map[string]*topic{}
	for _, t := range topics {
		named[t.name] = t
	}
	return named
}

// unready says why a topic cannot be opened, given how it was when the watch began.
func (t *topic) unready(was *topic, pendingGroup string) error {
	const remedy = "stop its producers there, and try again"
	switch err := t.fault(); {
	case err != nil:
		return err
	case was == nil || was.source == nil || was.id != t.id || len(was.source.logs) != len(t.source.logs):
		return errors.New("it has just been made or given partitions on the source: " + remedy)
	case pendingGroup != "":
		return fmt.Errorf("an open transaction on the source holds offsets of the group %q in it: let that end, and try again", pendingGroup)
	}
	for index := range t.source.logs {
		switch source, here := t.logs(index); {
		case source.end != was.source.logs[index].end:
			return fmt.Errorf("partition %d is still written to on the source: %s", index, remedy)
		case source.stable < source.end:
			return fmt.Errorf("partition %d has an open transaction on the source, from offset %d: let that end, and try again", index, source.stable)
		case here.end != source.end:
			return fmt.Errorf("partition %d ends at %d here, and at %d on the source: try again", index, here.end, source.end)
		}
	}
	return nil
}

// activeIn is only advice, so it does without what cannot be found out.
func (m *Migration) activeIn(ctx context.Context, topics []string) []string {
	active := []string{}
	_ = m.eachGroups(ctx, func(groups []group) error {
		for _, g := range groups {
			if g.active() && slices.ContainsFunc(topics, func(name string) bool { return len(g.source[name]) > 0 }) {
				active = append(active, g.Group)
			}
		}
		return nil
	})
	return active
}

// OpenAsTheyAre opens the chosen copies without a look at their source. confirm is asked first.
func (m *Migration) OpenAsTheyAre(ctx context.Context, confirm func([]string) error) (Outcome, error) {
	outcome := Outcome{Opened: []string{}, ActiveGroups: []string{}, Failures: []Failure{}}
	sides, err := m.here.topics(ctx, func(name string) bool { return m.Topics == nil || m.selects(name) })
	if err != nil {
		return outcome, err
	}
	m.here.fillSettings(ctx, sides)
	troubles := map[string]error{}
	maps.DeleteFunc(sides, func(name string, s *side) bool {
		if s.err != nil {
			troubles[name] = s.err
		}
		return s.setting(topicconfig.CopyOf) == ""
	})
	if names := slices.Sorted(maps.Keys(sides)); len(names) > 0 {
		if err := confirm(names); err != nil {
			return outcome, err
		}
		outcome.Opened = m.open(ctx, names, troubles)
	}
	outcome.Failures = failuresOf(troubles)
	return outcome, nil
}

// open returns the topics that it has opened, and gives the others a trouble.
func (m *Migration) open(ctx context.Context, names []string, troubles map[string]error) []string {
	opened := []string{}
	for some := range slices.Chunk(names, topicsPerRequest) {
		errs := make([]error, len(some))
		_ = persist(ctx, func(ctx context.Context) (passing error) {
			request := &kmsg.IncrementalAlterConfigsRequest{UnknownTags: tagged.Copy.Mark(nil)}
			for _, name := range some {
				request.Resources = append(request.Resources, kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
			}
			response, err := request.RequestWith(ctx, m.here.anyone())
			for i := range some {
				if errs[i] = err; err == nil {
					errs[i] = answered(response.Resources[i].ErrorCode, response.Resources[i].ErrorMessage)
				}
				if !lasting(errs[i]) {
					passing = cmp.Or(passing, errs[i])
				}
			}
			return passing
		})
		for i, name := range some {
			if errs[i] == nil {
				opened = append(opened, name)
			} else {
				troubles[name] = m.here.fault("open it", errs[i])
			}
		}
	}
	return opened
}
