package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/tables"
	"github.com/millrace/millrace/metadata/state"
)

// dropTable is DeleteTopics with the field tagged.Table.
func dropTable(ctx context.Context, c *Call, req *kmsg.DeleteTopicsRequest, name string) kmsg.Response {
	resp, out := req.ResponseKind().(*kmsg.DeleteTopicsResponse), kmsg.NewDeleteTopicsResponseTopic()
	var found state.Table
	why := noEtcd
	if c.barrier(ctx) == nil {
		c.walk(func(s *state.State) {
			if t := tables.Named(s, c.pause)[name]; t != nil {
				found = *t
			}
		})
		why = c.drop(ctx, found)
	}
	out.Topic = &name
	out.ErrorCode, out.ErrorMessage = why.fields()
	resp.Topics = append(resp.Topics, out)
	return resp
}

func (c *Call) drop(ctx context.Context, t state.Table) problem {
	switch {
	case t.Number == 0 || !c.seesTopic(t.Name):
		return fail(kerr.UnknownTopicOrPartition, "there is no such table, or you may not see it")
	case !c.mayTopicOrAll(opDelete, t.Name):
		return fail(kerr.TopicAuthorizationFailed, "dropping a table needs DELETE on its topic")
	}
	outcome := c.append(ctx, &state.DropTable{Table: t.Number})
	if outcome.Refusal == state.TableIsOn {
		return fail(kerr.PolicyViolation, "the table is still being written: first run `millrace topic alter %s --unset %s`", t.Name, state.TableSetting)
	}
	return problemOf(outcome)
}
