package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// configEdit is what AlterConfigs or IncrementalAlterConfigs asks of one resource.
type configEdit struct {
	kind kmsg.ConfigResourceType
	name string
	admin.Edit
}

// editConfigs checks the edits, and makes those that are sound unless validateOnly is set.
func editConfigs(ctx context.Context, c *Call, edits []configEdit, validateOnly bool) []problem {
	type resource struct {
		kind kmsg.ConfigResourceType
		name string
	}
	twice := repeated(edits, func(e configEdit) resource { return resource{e.kind, e.name} })
	current := c.barrier(ctx) == nil
	problems := make([]problem, len(edits))
	var ch changes
	for i, edit := range edits {
		var command state.Command
		switch topic, why := configResource(c, edit.kind, edit.name, opAlterConfigs); {
		case !current:
			problems[i] = noEtcd
		case why.failed():
			problems[i] = why
		case twice[resource{edit.kind, edit.name}]:
			problems[i] = fail(kerr.InvalidRequest, "the request names this resource more than once")
		case edit.kind == kmsg.ConfigResourceTypeBroker && edit.name != "":
			problems[i] = fail(kerr.InvalidRequest, "agents have no settings of their own: alter the cluster's defaults (--entity-default)")
		default:
			group := edit.kind == kmsg.ConfigResourceTypeGroupConfig
			alter, err := edit.Plan(admin.Settings{
				Cluster: edit.kind == kmsg.ConfigResourceTypeBroker, Group: group, Format: c.Journal.Format(), Topic: topic.number, Own: topic.configs,
				Defaults: topic.defaults, SharedEtcd: c.SharedEtcd, Dev: c.Dev,
			})
			if command = alter; group && err == nil {
				command = &state.AlterGroupConfigs{Group: edit.name, Edit: *alter}
			}
			problems[i] = invalid(err)
		}
		if !problems[i].failed() && !validateOnly {
			ch.add(command, func(o metadata.Outcome) { problems[i] = problemOf(o) })
		}
	}
	c.commit(ctx, ch)
	return problems
}
