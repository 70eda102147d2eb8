package kafka

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// Any replication factor is accepted, since the bucket does the replicating, and 1 is reported.
// A manual assignment must be well formed, but may name any brokers: only its number of partitions counts.
// Of several faults, the one that Kafka finds first is reported.

func serveCreateTopics(ctx context.Context, c *Call, req *kmsg.CreateTopicsRequest) kmsg.Response {
	if tag, copies := tagged.Copy.Value(&req.UnknownTags); copies {
		return beginCopy(ctx, c, req, tag)
	}
	if id, restores := tagged.Undo.Value(&req.UnknownTags); restores {
		return restoreTopic(ctx, c, req, id)
	}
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
		case !why.failed() && !req.ValidateOnly:
			why = c.chargeMutations(command.Partitions)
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
	switch misnamed := admin.CheckNewTopicName(t.Topic); {
	case !c.mayTopicOrAll(opCreate, t.Topic):
		return nil, fail(kerr.TopicAuthorizationFailed, "creating a topic needs CREATE on it or on the cluster")
	case misnamed != nil:
		return nil, invalid(misnamed)
	}
	partitions, misshapen := shapeOf(t, c.DefaultPartitions)
	topic := admin.NewTopic{Name: t.Topic, Partitions: partitions}
	for _, config := range t.Configs {
		topic.Settings = append(topic.Settings, admin.Change{Name: config.Name, Value: config.Value})
	}
	c.Journal.View(func(s *state.State) {
		var err error
		command, err = topic.Plan(admin.Settings{Defaults: s.Defaults, Format: s.Format, SharedEtcd: c.SharedEtcd, Dev: c.Dev})
		refusal := (&state.CreateTopic{Name: t.Topic, Partitions: max(partitions, 1)}).Check(s)
		why = creationProblem(t.Topic, metadata.Outcome{Result: state.Result{Refusal: refusal}})
		switch {
		case why.failed() && refusal != state.OverCap:
		case misshapen.failed() && !errors.Is(err, admin.ErrSetting):
			why = misshapen
		case err != nil:
			why = invalid(err)
		}
	})
	return command, why
}

// shapeOf returns how many partitions a topic is to have, and what is wrong with its replicas.
func shapeOf(t kmsg.CreateTopicsRequestTopic, usual int32) (partitions int32, why problem) {
	if len(t.ReplicaAssignment) == 0 {
		if t.ReplicationFactor == 0 || t.ReplicationFactor < -1 {
			why = fail(kerr.InvalidReplicationFactor, "the replication factor must be above 0, or -1")
		}
		if t.NumPartitions == -1 {
			return usual, why
		}
		return t.NumPartitions, why
	}
	partitions = int32(len(t.ReplicaAssignment))
	if t.NumPartitions != -1 || t.ReplicationFactor != -1 {
		return partitions, fail(kerr.InvalidRequest, "give either an assignment, or partitions and a replication factor")
	}
	replicas := make([][]int32, partitions)
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || a.Partition >= partitions || replicas[a.Partition] != nil {
			return partitions, fail(kerr.InvalidReplicaAssignment, "the assignment must name each partition from 0 to %d once", partitions-1)
		}
		replicas[a.Partition] = a.Replicas
	}
	return partitions, checkReplicas(replicas)
}

func checkReplicas(partitions [][]int32) problem {
	for _, replicas := range partitions {
		if len(replicas) == 0 || len(replicas) != len(partitions[0]) || len(repeated(replicas, func(id int32) int32 { return id })) > 0 {
			return fail(kerr.InvalidReplicaAssignment, "the assignment must give every partition the same number of brokers, at least one, and none twice")
		}
	}
	return problem{}
}

func reportCreated(c *Call, out *kmsg.CreateTopicsResponseTopic, command *state.CreateTopic, why problem) {
	if out.ErrorCode, out.ErrorMessage = why.fields(); why.failed() {
		return
	}
	out.TopicID = command.ID
	if !c.allows(opDescribeConfigs, kmsg.ACLResourceTypeTopic, command.Name) {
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
