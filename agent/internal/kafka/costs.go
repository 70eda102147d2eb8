package kafka

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/internal/topicconfig"
	"github.com/millrace/millrace/metadata/state"
)

// What requests cost in memory. Each figure covers an item as it is decoded, worked on, answered and encoded.

// MaxRequestCost caps what a request's entries may cost, and an answer that the client could ask for in parts.
// Past it the connection is closed.
const MaxRequestCost = 128 << 20

// Entries bounds all the lists of a request together, and says what each entry costs with its part of the answer.
type Entries struct{ Max, Bytes int64 }

var (
	usualEntries   = Entries{Max: 200_000, Bytes: 640}
	produceEntries = Entries{Max: 100_000, Bytes: 512}
	// lightEntries is as many as MaxRequestCost allows, since tools name every partition of a cluster.
	lightEntries = Entries{Max: 600_000, Bytes: 216}
)

// TextCopies is how often a name takes memory: decoded, in a message or a command, and encoded.
const TextCopies = 3

// The costs of what answers take from the state, besides their text.
const (
	topicBytes     = 640
	partitionBytes = 144
	settingBytes   = 176
	// replicaBytes is for each zone of a partition.
	replicaBytes = 16
	// rowBytes is for a group, an offset, a producer or a transaction in a list.
	rowBytes = 256
	// recordBytes is for a member, a user or an ACL.
	recordBytes = 768
)

// estimator says what a request's answer costs beyond the request's own entries.
type estimator func(*Call, *state.State) int64

func estimate[R kmsg.Request](cost func(*Call, *state.State, R) int) estimator {
	return func(c *Call, s *state.State) int64 { return int64(cost(c, s, c.Request.(R))) }
}

// ChargeAnswer waits for the memory of an answer that grows with the state, before that is made.
func (api API) ChargeAnswer(ctx context.Context, c *Call) error {
	if api.answerCost == nil {
		return nil
	}
	var cost int64
	c.walk(func(s *state.State) { cost = api.answerCost(c, s) })
	if api.divisible && cost > MaxRequestCost {
		return fmt.Errorf("it would take %d MiB to answer, where %d is the most: ask for less at once", cost>>20, MaxRequestCost>>20)
	}
	return c.Tab.Charge(ctx, c.Answers, cost)
}

func allTopicsCost(c *Call, s *state.State) (cost int) {
	for _, t := range s.Topics {
		c.pause()
		cost += topicBytes + len(t.Name)
	}
	return cost
}

func metadataCost(c *Call, s *state.State, req *kmsg.MetadataRequest) int {
	each := partitionBytes + replicaBytes*len(zonesOf(c.Slots.Roster()))
	if asksForAllTopics(req) {
		return allTopicsCost(c, s) + each*s.PartitionCount()
	}
	partitions, missing := 0, 0
	for _, t := range req.Topics {
		c.pause()
		if topic := metadataRef(t).in(s); topic != nil {
			partitions += len(topic.Partitions)
		} else {
			missing++
		}
	}
	return each * min(partitions+min(missing, maxAutoCreations)*int(c.DefaultPartitions), state.MaxPartitions)
}

func topicPartitionsCost(c *Call, s *state.State, _ *kmsg.DescribeTopicPartitionsRequest) int {
	return allTopicsCost(c, s) + rowBytes*min(s.PartitionCount(), maxPartitionsPerPage)
}

func logDirsCost(c *Call, s *state.State, req *kmsg.DescribeLogDirsRequest) int {
	if question, asks := tagged.Report.Value(&req.UnknownTags); asks {
		return reportCost(c, s, question)
	}
	if req.Topics == nil {
		return allTopicsCost(c, s) + partitionBytes*s.PartitionCount()
	}
	return 0
}

func valuesCost(settings map[string]string) (cost int) {
	for _, value := range settings {
		cost += len(value)
	}
	return cost
}

func createTopicsCost(_ *Call, s *state.State, req *kmsg.CreateTopicsRequest) int {
	return len(req.Topics) * (settingBytes*len(topicconfig.All) + valuesCost(s.Defaults))
}

func describeConfigsCost(_ *Call, s *state.State, req *kmsg.DescribeConfigsRequest) (cost int) {
	each, copies, defaults := settingBytes, 1, valuesCost(s.Defaults)
	if req.IncludeSynonyms {
		each, copies = each+settingBytes, 2
	}
	if req.IncludeDocumentation {
		each += settingBytes
	}
	for _, r := range req.Resources {
		settings, values := len(topicconfig.All), defaults
		if r.ResourceType != kmsg.ConfigResourceTypeTopic {
			settings *= 2 // an agent shows its flags too
		} else if t := s.TopicNamed(r.ResourceName); t != nil {
			values += valuesCost(t.Configs)
		}
		if len(r.ConfigNames) > 0 {
			settings = min(settings, len(r.ConfigNames))
		}
		if cost += settings*each + copies*values; cost > MaxRequestCost {
			break
		}
	}
	return cost
}

func offsetFetchCost(c *Call, s *state.State, req *kmsg.OffsetFetchRequest) (cost int) {
	for _, ask := range groupsOf(req) {
		g := s.Groups[ask.Group]
		if g == nil || cost > MaxRequestCost {
			continue
		}
		if ask.Topics == nil {
			for id, offset := range g.Offsets {
				c.pause()
				if cost += rowBytes + len(offset.Metadata); id.Index == 0 {
					cost += rowBytes // for its topic
				}
			}
		}
		for _, t := range ask.Topics {
			if topic := (topicRef{name: t.Topic, id: t.TopicID, byID: req.Version >= 10}).in(s); topic != nil {
				for _, index := range t.Partitions {
					c.pause()
					cost += len(g.Offsets[state.PartitionID{Topic: topic.Number, Index: index}].Metadata)
				}
			}
		}
	}
	return cost
}

func membersCost(s *state.State, groups []string) (cost int) {
	for _, group := range distinct(groups) {
		if g := s.Groups[group]; g != nil {
			for id, m := range g.Members {
				cost += recordBytes + m.Weight(id) + rowBytes*(len(m.Assigned)+len(m.Target))
			}
		}
	}
	return cost
}

func describeGroupsCost(_ *Call, s *state.State, req *kmsg.DescribeGroupsRequest) int {
	return membersCost(s, req.Groups)
}

func consumerGroupDescribeCost(_ *Call, s *state.State, req *kmsg.ConsumerGroupDescribeRequest) int {
	return membersCost(s, req.Groups)
}

func listGroupsCost(c *Call, s *state.State, _ *kmsg.ListGroupsRequest) (cost int) {
	for id, g := range s.Groups {
		c.pause()
		cost += rowBytes + len(id) + len(g.ProtocolType)
	}
	return cost
}

// joinCost is for the list of topics inside a consumer's metadata, which is decoded in its turn.
func joinCost(_ *Call, _ *state.State, req *kmsg.JoinGroupRequest) (cost int) {
	for _, p := range req.Protocols {
		r := kbin.Reader{Src: p.Metadata}
		r.Int16()
		cost += 2*len(p.Metadata) + partitionBytes*max(int(r.ArrayLen()), 0)
	}
	return cost
}

func consumerHeartbeatCost(_ *Call, _ *state.State, req *kmsg.ConsumerGroupHeartbeatRequest) int {
	return patternCost(valueOf(req.SubscribedTopicRegex))
}

var repetition = regexp.MustCompile(`\{(?:\d*,)?(\d+),?\}`)

// patternCost is the most that compiling a regular expression can take: a repetition copies what it
// repeats, up to a thousand times in all, and a Unicode class is a table.
func patternCost(source string) int {
	const instructionBytes, classBytes, maxCopies = 256, 32 << 10, 1000
	if len(source) > MaxRequestCost/instructionBytes {
		return len(source) * instructionBytes
	}
	copies := 1
	for _, match := range repetition.FindAllStringSubmatch(source, maxCopies) {
		times, _ := strconv.Atoi(match[1])
		copies = min(copies*min(max(times, 2), maxCopies), maxCopies)
	}
	return len(source)*copies*instructionBytes + classBytes*strings.Count(strings.ToLower(source), `\p`)
}

func aclsCost(c *Call, s *state.State) (cost int64) {
	for a := range s.ACLs {
		c.pause()
		cost += int64(recordBytes + TextCopies*(len(a.Resource)+len(a.Principal)))
	}
	return cost
}

func usersCost(_ *Call, s *state.State) int64 { return int64(recordBytes * len(s.Users)) }

func producersCost(c *Call, s *state.State, req *kmsg.DescribeProducersRequest) int {
	producers := 0
	for _, t := range req.Topics {
		topic := s.TopicNamed(t.Topic)
		for _, index := range t.Partitions {
			c.pause()
			if p := topic.Partition(index); p != nil {
				producers += len(p.Producers)
			}
		}
	}
	return rowBytes * min(producers, s.ProducerCount())
}

func describeTransactionsCost(c *Call, s *state.State, req *kmsg.DescribeTransactionsRequest) (cost int) {
	for _, id := range distinct(req.TransactionalIDs) {
		c.pause()
		if t := s.Transactions[id]; t != nil && t.Open != nil {
			cost += rowBytes * len(t.Open.Partitions)
		}
	}
	return cost
}

func listTransactionsCost(c *Call, s *state.State, req *kmsg.ListTransactionsRequest) int {
	pattern := valueOf(req.TransactionalIDPattern)
	cost := patternCost(pattern[:min(len(pattern), maxTransactionalIDBytes)])
	for id := range transactionsToList(s, req) {
		c.pause()
		cost += rowBytes + len(id)
	}
	return cost
}
