package kafka

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/admin"
	"github.com/millrace/millrace/agent/internal/errcode"
	"github.com/millrace/millrace/internal/format"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

// An empty list of topics means all in version 0, and none later, where null means all. Before version 4
// every request may create topics. An agent without etcd hangs up, so that the client asks another.

// maxAutoCreations caps the topics that one request creates. The client's next request creates more.
const maxAutoCreations = 1_000

// newestKafkaJSMetadata is the last version that KafkaJS speaks.
const newestKafkaJSMetadata = 6

func serveMetadata(ctx context.Context, c *Call, req *kmsg.MetadataRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.MetadataResponse)
	if c.barrier(ctx) != nil {
		return c.hangUp()
	}
	if req.Version > newestKafkaJSMetadata {
		c.Client.routes.spreads = true
	}
	refs := metadataRefs(req)
	var creations map[string]int16
	if c.AutoCreateTopics && (req.Version < 4 || req.AllowAutoTopicCreation) {
		creations = autoCreate(ctx, c, refs)
	}
	routes := c.route()
	if len(routes.roster.Members) == 0 {
		return c.hangUp()
	}
	for _, m := range routes.brokers() {
		broker := kmsg.MetadataResponseBroker{NodeID: m.NodeID}
		broker.Host, broker.Port, broker.Rack = c.endpoint(m)
		resp.Brokers = append(resp.Brokers, broker)
	}
	resp.ClusterID, resp.ControllerID = new(c.Journal.Nameplate().ClusterID), routes.leader(0).NodeID
	resp.AuthorizedOperations = c.clusterOperations(req.IncludeClusterAuthorizedOperations)

	if asksForAllTopics(req) {
		refs = c.describableTopics()
	}
	topics := make([]topicView, len(refs))
	c.walk(func(s *state.State) {
		for i, ref := range refs {
			topics[i] = c.viewTopic(s, ref, opDescribe)
			c.pause()
		}
	})
	leaders := routes.replicaLists()
	for i, topic := range topics {
		out := kmsg.NewMetadataResponseTopic()
		out.ErrorCode, out.Topic, out.TopicID, out.IsInternal = topic.code, new(topic.name), topic.id, topic.internal()
		switch ref := refs[i]; {
		case topic.code == 0:
			out.AuthorizedOperations = c.authorizedOperations(req.IncludeTopicAuthorizedOperations, kmsg.ACLResourceTypeTopic, topic.name)
		case asksForAllTopics(req):
			continue // it was deleted meanwhile
		case ref.byID:
			out.Topic, out.TopicID = nil, ref.id
		case topic.code == kerr.UnknownTopicOrPartition.Code && admin.CheckTopicName(ref.name) != nil:
			out.Topic, out.ErrorCode = &ref.name, kerr.InvalidTopicException.Code
		case creations[ref.name] != 0:
			out.Topic, out.ErrorCode = &ref.name, creations[ref.name]
		default:
			out.Topic = &ref.name
		}
		out.Partitions = make([]kmsg.MetadataResponseTopicPartition, topic.partitions)
		for index := range topic.partitions {
			replicas := leaders[state.PartitionID{Topic: topic.number, Index: index}.Slot()]
			out.Partitions[index] = kmsg.MetadataResponseTopicPartition{Partition: index, Leader: replicas[0], LeaderEpoch: topic.epoch, Replicas: replicas, ISR: replicas}
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func asksForAllTopics(req *kmsg.MetadataRequest) bool {
	return req.Topics == nil || len(req.Topics) == 0 && req.Version == 0
}

func metadataRef(t kmsg.MetadataRequestTopic) topicRef {
	if t.TopicID != [16]byte{} {
		return topicRef{id: t.TopicID, byID: true}
	}
	return topicRef{name: valueOf(t.Topic)}
}

// metadataRefs lists each topic of the request once, so that a small request cannot have a huge answer.
func metadataRefs(req *kmsg.MetadataRequest) (refs []topicRef) {
	seen := map[topicRef]bool{}
	for _, t := range req.Topics {
		if ref := metadataRef(t); !seen[ref] {
			seen[ref], refs = true, append(refs, ref)
		}
	}
	return refs
}

// describableTopics lists, by name, the topics that the caller may know of.
func (c *Call) describableTopics() (refs []topicRef) {
	c.listsTopics = true
	c.walk(func(s *state.State) {
		for _, t := range s.Topics {
			if c.pause(); c.seesTopic(t.Name) {
				refs = append(refs, topicRef{name: t.Name})
			}
		}
	})
	slices.SortFunc(refs, func(a, b topicRef) int { return strings.Compare(a.name, b.name) })
	if c.Journal.Format() >= format.V2 && c.seesTopic(state.OffsetsTopicName) {
		refs = append(refs, topicRef{name: state.OffsetsTopicName})
	}
	return refs
}

// autoCreate creates the topics that are missing, and returns the error codes of those that it could not.
func autoCreate(ctx context.Context, c *Call, refs []topicRef) map[string]int16 {
	codes := map[string]int16{}
	var ch changes
	c.walk(func(s *state.State) {
		for _, ref := range refs {
			switch c.pause(); {
			case ref.byID || ref.in(s) != nil || !c.mayTopic(opDescribe, ref.name) || admin.CheckNewTopicName(ref.name) != nil:
			case !c.mayTopicOrAll(opCreate, ref.name):
				codes[ref.name] = kerr.TopicAuthorizationFailed.Code
			case len(ch.commands) == maxAutoCreations:
				codes[ref.name] = kerr.LeaderNotAvailable.Code
			default:
				c.chargeMutations(c.DefaultPartitions) // which never refuses Metadata
				ch.add(&state.CreateTopic{ID: admin.NewTopicID(), Name: ref.name, Partitions: c.DefaultPartitions}, func(o metadata.Outcome) {
					if o.Err != nil {
						codes[ref.name] = kerr.LeaderNotAvailable.Code
					} else if o.Refusal != state.TopicExists {
						codes[ref.name] = errcode.Of(o.Refusal)
					}
				})
			}
		}
	})
	c.commit(ctx, ch)
	return codes
}
