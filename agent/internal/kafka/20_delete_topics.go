package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// Version 6 names a topic by name or by id.

func serveDeleteTopics(ctx context.Context, c *Call, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	if name, drops := tagged.Table.Value(&req.UnknownTags); drops {
		return dropTable(ctx, c, req, string(name))
	}
	resp := req.ResponseKind().(*kmsg.DeleteTopicsResponse)
	for _, name := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	refOf := func(t kmsg.DeleteTopicsRequestTopic) topicRef {
		return topicRef{name: valueOf(t.Topic), id: t.TopicID, byID: t.Topic == nil}
	}
	twice, answered := repeated(req.Topics, refOf), map[topicRef]bool{}
	current := c.barrier(ctx) == nil
	resp.Topics = make([]kmsg.DeleteTopicsResponseTopic, 0, len(req.Topics))
	var ch changes
	c.Journal.View(func(s *state.State) {
		for _, t := range req.Topics {
			ref := refOf(t)
			if answered[ref] {
				continue
			}
			answered[ref], resp.Topics = true, append(resp.Topics, kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID})
			out := &resp.Topics[len(resp.Topics)-1]
			var why problem
			switch topic := c.viewTopic(s, ref, opDescribe); {
			case twice[ref] || ref.byID == (ref.id == state.TopicID{}):
				why = fail(kerr.InvalidRequest, "name each topic once, by either name or id")
			case !current:
				why = noEtcd
			case topic.code != 0:
				why = explained(topic.code)
			case c.guardsAuditTopic(opDelete, topic.name):
				why = fail(kerr.TopicAuthorizationFailed, "nobody may delete the audit topic")
			case !c.mayTopicOrAll(opDelete, topic.name):
				why = fail(kerr.TopicAuthorizationFailed, "deleting a topic needs DELETE on it")
			case topic.internal():
				why = fail(kerr.InvalidTopicException, "this topic is a view of the groups: delete those instead")
			default:
				out.Topic, out.TopicID = &topic.name, topic.id
				if why = c.chargeMutations(topic.partitions); why.failed() {
					break
				}
				ch.add(&state.DeleteTopic{Topic: topic.number}, func(o metadata.Outcome) { out.ErrorCode, out.ErrorMessage = problemOf(o).fields() })
			}
			out.ErrorCode, out.ErrorMessage = why.fields()
		}
	})
	c.commit(ctx, ch)
	return resp
}
