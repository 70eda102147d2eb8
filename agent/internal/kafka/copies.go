package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/agent/internal/audit"
	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// What the requests with the field tagged.Copy do, Produce aside.

const (
	// maxSourceNameBytes caps the name of a copy's source, which every intake object of the topic repeats.
	maxSourceNameBytes = 255
	// copiedOffsetsAtOnce keeps a command within an entry, whatever its offsets' metadata.
	copiedOffsetsAtOnce = 128
)

// readOnly is the answer to an ordinary write to a copy.
var readOnly = fail(kerr.PolicyViolation, "the topic is being copied from another cluster, and is read-only until `millrace migrate finish`")

func beginCopy(ctx context.Context, c *Call, req *kmsg.CreateTopicsRequest, tag []byte) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
	for _, t := range req.Topics {
		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic = t.Topic
		why := fail(kerr.InvalidRequest, "copies are created one at a time")
		if len(req.Topics) == 1 {
			var command *state.BeginCopy
			if command, why = planCopy(ctx, c, t, tag); !why.failed() && !req.ValidateOnly {
				if why = c.chargeMutations(command.Partitions); !why.failed() {
					why = creationProblem(t.Topic, c.append(ctx, command))
				}
			}
		}
		out.ErrorCode, out.ErrorMessage = why.fields()
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func planCopy(ctx context.Context, c *Call, t kmsg.CreateTopicsRequestTopic, tag []byte) (command *state.BeginCopy, why problem) {
	const idBytes = len(state.TopicID{})
	switch {
	case c.barrier(ctx) != nil:
		return nil, noEtcd
	case !c.mayTopicOrAll(opCreate, t.Topic) || !c.mayTopic(opAlter, t.Topic):
		return nil, fail(kerr.TopicAuthorizationFailed, "creating a copy needs CREATE and ALTER on the topic")
	case len(tag) <= idBytes || len(tag) > idBytes+maxSourceNameBytes || state.TopicID(tag) == state.TopicID{}:
		return nil, fail(kerr.InvalidRequest, "a copy needs an id, and 1 to %d bytes that name its source", maxSourceNameBytes)
	case c.Journal.Format() < format.V2:
		return nil, fail(kerr.InvalidRequest, "%s", c.Journal.Format().Allows("copying a topic", format.V2))
	}
	topic := admin.NewTopic{Name: t.Topic, Partitions: t.NumPartitions}
	for _, config := range t.Configs {
		topic.Settings = append(topic.Settings, admin.Change{Name: config.Name, Value: config.Value})
	}
	c.Journal.View(func(s *state.State) {
		create, err := topic.Plan(admin.Settings{Defaults: s.Defaults, Format: s.Format, SharedEtcd: c.SharedEtcd, Dev: c.Dev})
		if why = invalid(err); why.failed() {
			return
		}
		create.ID, create.Configs[state.CopyOf] = state.TopicID(tag), string(tag[idBytes:])
		command = &state.BeginCopy{CreateTopic: *create}
		switch twin := s.TopicWithID(create.ID); {
		case twin != nil && twin.Name != t.Topic:
			why = fail(kerr.InvalidRequest, "another topic has this id")
		case s.TopicNamed(t.Topic) != nil && !c.mayTopic(opDelete, t.Topic):
			why = fail(kerr.TopicAlreadyExists, "the topic exists, and to put a copy in its place needs DELETE on it")
		default:
			why = creationProblem(t.Topic, metadata.Outcome{Result: state.Result{Refusal: command.Check(s)}})
		}
	})
	return command, why
}

func followStarts(ctx context.Context, c *Call, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteRecordsResponse)
	current := c.barrier(ctx) == nil
	var ch changes
	var leaps []*kmsg.DeleteRecordsResponseTopicPartition
	for _, t := range req.Topics {
		topic := c.viewTopicNow(t.Topic, opAlter)
		if !current {
			topic.code = kerr.NotLeaderForPartition.Code
		} else if !c.mayTopic(opDelete, t.Topic) {
			topic.code = kerr.TopicAuthorizationFailed.Code
		}
		outs := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: outs})
		for i, p := range t.Partitions {
			id, code := topic.partition(p.Partition)
			if code == 0 && (p.Offset < 0 || p.Offset > record.MaxOffset) {
				code = kerr.OffsetOutOfRange.Code
			}
			if outs[i] = (kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1, ErrorCode: code}); code != 0 {
				continue
			}
			c.Journal.View(func(s *state.State) {
				if here := s.Partition(id); here != nil && p.Offset > here.End {
					leaps = append(leaps, &outs[i])
				}
			})
			command := &state.FollowStart{DeleteRecords: state.DeleteRecords{Partition: id, Before: p.Offset}}
			ch.add(command, func(o metadata.Outcome) {
				if outs[i].ErrorCode = problemOf(o).code; outs[i].ErrorCode == 0 {
					outs[i].LowWatermark = command.Answer(o.Result)
				}
			})
		}
	}
	// A recovery must know where the records that follow a leap begin.
	if c.commit(ctx, ch); len(leaps) > 0 && c.awaitBucket(ctx) != nil {
		for _, out := range leaps {
			out.ErrorCode = kerr.RequestTimedOut.Code
		}
	}
	return resp
}

func (c *Call) awaitBucket(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, appendTimeout)
	defer cancel()
	return c.AwaitBucket(ctx)
}

func copyOffsets(ctx context.Context, c *Call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
	code := kerr.CoordinatorNotAvailable.Code
	if c.barrier(ctx) == nil {
		code = c.checkGroup(opRead, req.Group)
	}
	var ch changes
	for _, t := range req.Topics {
		outs := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: outs})
		var topic topicView
		c.Journal.View(func(s *state.State) {
			topic = c.viewTopic(s, topicRef{name: t.Topic, id: t.TopicID, byID: req.Version >= 10}, opAlter)
			if code != 0 {
				topic.code = code
			} else if topic.code == 0 { // a group that has moved costs no entry, however often it is tried
				topic.code = refused((&state.CopyOffsets{Group: req.Group, Topic: topic.number}).Check(s)).code
			}
		})
		for first := 0; first < len(outs); first += copiedOffsetsAtOnce {
			some := outs[first:min(first+copiedOffsetsAtOnce, len(outs))]
			if command := planOffsets(req.Group, &topic, t.Partitions[first:], some); len(command.Offsets) > 0 {
				ch.add(command, func(o metadata.Outcome) {
					e := c.signed(audit.Event{Resource: "group", Name: req.Group, Detail: "copy offsets of " + topic.name})
					e.Outcome, e.Cause = audit.OutcomeOf(o)
					c.Guard.Audit.Count(e)
					for i := range some {
						some[i].ErrorCode = cmp.Or(some[i].ErrorCode, problemOf(o).code)
					}
				})
			}
		}
	}
	c.commit(ctx, ch)
	return resp
}

// planOffsets answers for as many offsets as there are outs, and returns a command with those that pass.
func planOffsets(group string, topic *topicView, asked []kmsg.OffsetCommitRequestTopicPartition, outs []kmsg.OffsetCommitResponseTopicPartition) *state.CopyOffsets {
	command := &state.CopyOffsets{Group: group, Topic: topic.number, Offsets: map[int32]state.CopiedOffset{}}
	for i, p := range asked[:len(outs)] {
		_, code := topic.partition(p.Partition)
		if code == 0 && len(valueOf(p.Metadata)) > groups.MaxOffsetMetadataBytes {
			code = kerr.OffsetMetadataTooLarge.Code
		}
		if outs[i] = (kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code}); code == 0 {
			command.Offsets[p.Partition] = state.CopiedOffset{Was: tagged.Copy.Offset(&p.UnknownTags), Offset: p.Offset, Metadata: valueOf(p.Metadata)}
		}
	}
	return command
}

// finishCopies waits for the bucket twice. Before, so that a recovery has all of a copy's records if it finds the topic
// open; after, so that it does find it open.
func finishCopies(ctx context.Context, c *Call, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	err := c.barrier(ctx)
	problems := make([]problem, len(req.Resources))
	var ch changes
	for i, r := range req.Resources {
		c.Journal.View(func(s *state.State) {
			switch topic := c.viewTopic(s, topicRef{name: r.ResourceName}, opAlter); {
			case r.ResourceType != kmsg.ConfigResourceTypeTopic || len(r.Configs) > 0:
				problems[i] = fail(kerr.InvalidRequest, "finishing a copy names topics, and no settings")
			case topic.code != 0:
				problems[i] = explained(topic.code)
			case topic.isCopy() && !req.ValidateOnly:
				ch.add(&state.FinishCopy{Topic: topic.number, SumOfEnds: s.Topic(topic.number).SumOfEnds()}, func(o metadata.Outcome) { problems[i] = problemOf(o) })
			}
		})
	}
	if err == nil {
		err = c.awaitBucket(ctx)
	}
	if err == nil {
		c.commit(ctx, ch)
		err = c.awaitBucket(ctx)
	}
	for i, r := range req.Resources {
		if err != nil {
			problems[i] = fail(kerr.RequestTimedOut, "etcd or the bucket did not answer in time, and the topic may or may not be open: try again")
		}
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: problems[i].code, ErrorMessage: problems[i].message,
		})
	}
	return resp
}
