package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// restoreTopic is CreateTopics with the field tagged.Undo.
func restoreTopic(ctx context.Context, c *Call, req *kmsg.CreateTopicsRequest, id []byte) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
	for _, t := range req.Topics {
		out := kmsg.NewCreateTopicsResponseTopic()
		why := fail(kerr.InvalidRequest, "topics are restored one at a time, by their ids")
		if len(req.Topics) == 1 && len(id) == len(state.TopicID{}) && !req.ValidateOnly {
			why = c.restore(ctx, &state.RestoreTopic{ID: state.TopicID(id), Name: t.Topic})
		}
		out.Topic = t.Topic
		out.ErrorCode, out.ErrorMessage = why.fields()
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func (c *Call) restore(ctx context.Context, command *state.RestoreTopic) problem {
	if c.barrier(ctx) != nil {
		return noEtcd
	}
	var was string
	var partitions int32
	var outcome metadata.Outcome
	c.Journal.View(func(s *state.State) {
		if t := s.DeletedWithID(command.ID); t != nil {
			was, partitions = t.Name, int32(len(t.Partitions))
		}
		outcome.Refusal = command.Check(s)
	})
	switch misnamed := admin.CheckNewTopicName(command.Name); {
	case was == "" || !c.seesTopic(was):
		outcome.Refusal = state.NotRestorable
	case !c.mayTopicOrAll(opDelete, was) || !c.mayTopicOrAll(opCreate, command.Name):
		return fail(kerr.TopicAuthorizationFailed, "restoring a topic needs DELETE on its old name, and CREATE on its new one")
	case was != command.Name && !c.mayTopic(opRead, was): // under another name, other ACLs would hold
		return fail(kerr.TopicAuthorizationFailed, "restoring a topic under another name needs READ on the old one")
	case misnamed != nil:
		return invalid(misnamed)
	}
	if outcome.Refusal == "" {
		if why := c.chargeMutations(partitions); why.failed() {
			return why
		}
		outcome = c.append(ctx, command)
	}
	switch outcome.Refusal {
	case state.NotRestorable:
		return fail(kerr.UnknownTopicID, "no such deleted topic is held: its grace is over, or it has been restored")
	case state.TopicExists:
		return fail(kerr.TopicAlreadyExists, "the name %s has been taken: restore the topic under another", command.Name)
	}
	return problemOf(outcome)
}
