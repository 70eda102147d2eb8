package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// Any replication factor is accepted, since the bucket does the replicating, and 1 is reported.
// Of a manual assignment only the number of partitions counts.

func serveCreateTopics(ctx context.Context, c *Call, req *kmsg.CreateTopicsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
	current := c.barrier(ctx) == nil
	twice := repeated(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	answered := map[string]bool{}
	resp.Topics = make([]kmsg.CreateTopicsResponseTopic, 0, len(req.Topics))
	var ch changes
	for _, t := range req.Topics {
		if answered[t.Topic] {
			continue
		}
		answered[t.Topic], resp.Topics = true, append(resp.Topics, kmsg.NewCreateTopicsResponseTopic())
		out := &resp.Topics[len(resp.Topics)-1]
		out.Topic = t.Topic
		command, why := planTopic(c, t)
		switch {
		case twice[t.Topic]:
			why = fail(kerr.InvalidRequest, "the request names this topic more than once")
		case !current:
			why = noEtcd
		}
		if why.failed() || req.ValidateOnly {
			reportCreated(c, out, command, why)
			continue
		}
		ch.add(command, func(o metadata.Outcome) { reportCreated(c, out, command, creationProblem(t.Topic, o)) })
	}
	c.commit(ctx, ch)
	return resp
}

func creationProblem(name string, o metadata.Outcome) problem {
	if o.Refusal == state.TopicExists {
		return fail(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name) // Kafka's words: scripts match them
	}
	return problemOf(o)
}

func planTopic(c *Call, t kmsg.CreateTopicsRequestTopic) (command *state.CreateTopic, why problem) {
	topic := admin.NewTopic{Name: t.Topic, Partitions: t.NumPartitions}
	switch misnamed := admin.CheckNewTopicName(t.Topic); {
	case !c.mayCluster(opCreate) && !c.mayTopic(opCreate, t.Topic):
		return nil, fail(kerr.TopicAuthorizationFailed, "creating a topic needs CREATE on it or on the cluster")
	case misnamed != nil:
		return nil, invalid(misnamed)
	case len(t.ReplicaAssignment) > 0 && (t.NumPartitions != -1 || t.ReplicationFactor != -1):
		return nil, fail(kerr.InvalidRequest, "give either an assignment, or partitions and a replication factor")
	case len(t.ReplicaAssignment) > 0:
		topic.Partitions = int32(len(t.ReplicaAssignment))
	case t.ReplicationFactor == 0 || t.ReplicationFactor < -1:
		return nil, fail(kerr.InvalidReplicationFactor, "the replication factor must be above 0, or -1")
	case t.NumPartitions == -1:
		topic.Partitions = c.DefaultPartitions
	}
	for _, config := range t.Configs {
		topic.Settings = append(topic.Settings, admin.Change{Name: config.Name, Value: config.Value})
	}
	c.Journal.View(func(s *state.State) {
		var err error
		if command, err = topic.Plan(admin.Settings{Defaults: s.Defaults, Format: s.Format, SharedEtcd: c.SharedEtcd}); err != nil {
			why = invalid(err)
		} else {
			why = creationProblem(t.Topic, metadata.Outcome{Result: state.Result{Refusal: command.Check(s)}})
		}
	})
	return command, why
}

func reportCreated(c *Call, out *kmsg.CreateTopicsResponseTopic, command *state.CreateTopic, why problem) {
	if out.ErrorCode, out.ErrorMessage = why.fields(); why.failed() {
		return
	}
	out.TopicID = command.ID
	if !c.mayTopic(opDescribeConfigs, command.Name) {
		out.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
		return
	}
	out.NumPartitions, out.ReplicationFactor = command.Partitions, 1
	var defaults inherited
	c.Journal.View(func(s *state.State) { defaults = inheritedFrom(s) })
	out.Configs = slices.Grow(out.Configs, len(topicconfig.All))
	for i := range topicconfig.All {
		if config, shown := describeTopicSetting(&topicconfig.All[i], command.Configs, defaults); shown {
			out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: config.Name, Value: config.Value, Source: int8(config.Source)})
		}
	}
}
