package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/groups"
	"github.com/millrace/millrace/metadata/state"
)

// From version 2 a null list of topics means all, and the group has an error of its own. Version 7 can
// ask for stable offsets only, 8 for many groups, 9 as a member with an epoch, and 10 by topic id.
// No commit is offset -1 and no error, even in a group or topic that does not exist.
// Any agent answers: told NOT_COORDINATOR here, as when an agent stops just after a join, librdkafka never starts to fetch.
func serveOffsetFetch(ctx context.Context, c *Call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	asks := groupsOf(req)
	ids := make([]string, len(asks))
	for i, ask := range asks {
		ids[i] = ask.Group
	}
	resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
	c.viewGroups(ctx, ids, func(i int, s *state.State, g *state.Group, code int16) {
		answer := kmsg.OffsetFetchResponseGroup{Group: ids[i], ErrorCode: code}
		if code == 0 || code == kerr.NotCoordinator.Code {
			answer.ErrorCode = checkFetchingMember(g, asks[i])
		}
		if answer.ErrorCode == 0 {
			answer.Topics = offsetsOf(c, s, g, asks[i].Topics, req)
		}
		resp.Groups = append(resp.Groups, answer)
	})
	if req.Version < 8 {
		answerOnlyGroup(req, resp)
	}
	return resp
}

func checkFetchingMember(g *state.Group, ask kmsg.OffsetFetchRequestGroup) int16 {
	if g == nil || !g.Incremental || valueOf(ask.MemberID) == "" && ask.MemberEpoch < 0 {
		return 0
	}
	switch m := g.Members[valueOf(ask.MemberID)]; {
	case m == nil:
		return kerr.UnknownMemberID.Code
	case m.Epoch != ask.MemberEpoch:
		return kerr.StaleMemberEpoch.Code
	}
	return 0
}

func offsetsOf(c *Call, s *state.State, g *state.Group, topics []kmsg.OffsetFetchRequestGroupTopic, req *kmsg.OffsetFetchRequest) (answers []kmsg.OffsetFetchResponseGroupTopic) {
	if g == nil {
		g = &state.Group{}
	}
	if c.listsTopics = topics == nil; c.listsTopics {
		var ids []state.PartitionID
		for id := range g.Offsets {
			ids = append(ids, id)
			c.pause()
		}
		slices.SortFunc(ids, func(a, b state.PartitionID) int { c.pause(); return a.Compare(b) })
		for t, indexes := range groups.ByTopic(s, slices.Compact(ids)) {
			if c.pause(); c.seesTopic(t.Name) {
				topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Name, TopicID: t.ID, Partitions: indexes})
			}
		}
	}
	for _, t := range topics {
		view := c.viewTopic(s, topicRef{name: t.Topic, id: t.TopicID, byID: req.Version >= 10}, opDescribe)
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, index := range t.Partitions {
			c.pause()
			id, code := view.partition(index)
			offset, committed := g.Offsets[id]
			if code == 0 && req.RequireStable && g.Unstable(id) {
				code = kerr.UnstableOffsetCommit.Code
			}
			if code != 0 || !committed {
				offset = state.GroupOffset{Offset: -1, LeaderEpoch: -1}
			}
			if code == kerr.UnknownTopicOrPartition.Code {
				code = 0
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition{
				Partition: index, Offset: offset.Offset, LeaderEpoch: offset.LeaderEpoch, Metadata: new(offset.Metadata), ErrorCode: code})
		}
		answers = append(answers, answer)
	}
	return answers
}

func groupsOf(req *kmsg.OffsetFetchRequest) []kmsg.OffsetFetchRequestGroup {
	if req.Version >= 8 {
		return req.Groups
	}
	ask := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil || req.Version < 2 {
		ask.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		ask.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	return []kmsg.OffsetFetchRequestGroup{ask}
}

func answerOnlyGroup(req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	resp.ErrorCode = resp.Groups[0].ErrorCode
	for _, t := range resp.Groups[0].Topics {
		answer := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, answer)
	}
	if resp.ErrorCode == 0 || req.Version >= 2 {
		return
	}
	for _, t := range req.Topics { // these versions have nowhere else to put the error
		answer := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, Metadata: new(""), ErrorCode: resp.ErrorCode})
		}
		resp.Topics = append(resp.Topics, answer)
	}
}
