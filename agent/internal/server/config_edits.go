package server

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// configEdit is what CreateTopics, AlterConfigs or IncrementalAlterConfigs asks of one resource.
type configEdit struct {
	kind    kmsg.ConfigResourceType
	name    string
	reset   bool
	changes []configChange
}

type configChange struct {
	op    state.ConfigOp
	name  string
	value *string
}

// editConfigs checks the edits, and makes those that are sound unless validateOnly is set.
func (c *conn) editConfigs(ctx context.Context, edits []configEdit, validateOnly bool) []problem {
	type resource struct {
		kind kmsg.ConfigResourceType
		name string
	}
	twice := repeated(edits, func(e configEdit) resource { return resource{e.kind, e.name} })
	current := c.barrier(ctx) == nil
	problems := make([]problem, len(edits))
	var ch changes
	for i, edit := range edits {
		var command *state.AlterConfigs
		switch topic, why := c.configResource(edit.kind, edit.name, opAlterConfigs); {
		case !current:
			problems[i] = noEtcd
		case why.failed():
			problems[i] = why
		case twice[resource{edit.kind, edit.name}]:
			problems[i] = fail(kerr.InvalidRequest, "the request names this resource more than once")
		case edit.kind == kmsg.ConfigResourceTypeBroker && edit.name != "":
			problems[i] = fail(kerr.InvalidRequest, "agents have no settings of their own: alter the cluster's defaults (--entity-default)")
		default:
			command, problems[i] = edit.plan(&topic)
		}
		if !problems[i].failed() && !validateOnly {
			ch.add(command, func(o metadata.Outcome) { problems[i] = problemOf(o) })
		}
	}
	c.commit(ctx, ch)
	return problems
}

// plan checks the edit against the current settings, and returns its command.
func (e configEdit) plan(topic *topicView) (*state.AlterConfigs, problem) {
	command := &state.AlterConfigs{Topic: topic.number, Reset: e.reset}
	if len(repeated(e.changes, func(c configChange) string { return c.name })) > 0 {
		return nil, fail(kerr.InvalidRequest, "the request names a setting more than once")
	}
	for _, change := range e.changes {
		planned, why := e.planChange(change, topic.defaults)
		if why.failed() {
			return nil, why
		}
		command.Changes = append(command.Changes, planned)
	}
	configs, defaults := command.Altered(topic.configs), topic.defaults
	if e.kind == kmsg.ConfigResourceTypeBroker {
		configs, defaults = nil, command.Altered(topic.defaults)
	}
	for value := range maps.Values(configs) {
		if len(value) > topicconfig.MaxValueBytes {
			return nil, fail(kerr.InvalidConfig, "a list would grow past %d bytes", topicconfig.MaxValueBytes)
		}
	}
	if err := topicconfig.Resolve(configs, defaults).Check(); err != nil {
		return nil, fail(kerr.InvalidConfig, "%s", err)
	}
	return command, problem{}
}

func (e configEdit) planChange(change configChange, defaults map[string]string) (planned state.ConfigChange, why problem) {
	planned = state.ConfigChange{Op: change.op, Name: change.name}
	setting, whose := topicconfig.Named(change.name), "a topic setting"
	if e.kind == kmsg.ConfigResourceTypeBroker {
		setting, whose = topicconfig.ClusterNamed(change.name), "a cluster-wide default that can be altered"
	}
	switch {
	case setting == nil:
		return planned, fail(kerr.InvalidConfig, "%.100q is not %s: see docs/configuration.md", change.name, whose)
	case change.op == state.ConfigDelete:
		return planned, problem{}
	case change.op < state.ConfigSet || change.op > state.ConfigSubtract:
		return planned, fail(kerr.InvalidRequest, "operation %d on %s is not known", change.op, change.name)
	case change.value == nil:
		return planned, fail(kerr.InvalidRequest, "%s has no value: give it one, or delete it", change.name)
	case change.op != state.ConfigSet && setting.Type != topicconfig.List:
		return planned, fail(kerr.InvalidConfig, "%s is not a list: set it instead", change.name)
	case change.op != state.ConfigSet:
		planned.Inherited = setting.Value(nil, defaults)
	}
	var err error
	if planned.Value, err = setting.Normalize(*change.value); err != nil {
		return planned, fail(kerr.InvalidConfig, "%s: %s", change.name, err)
	}
	return planned, problem{}
}
