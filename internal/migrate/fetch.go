package migrate

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/topicconfig"
)

const (
	// fetchBytes is the most that one fetch asks for. A larger batch comes by itself.
	fetchBytes = 8 << 20
	// fetchWaitMs is how long a broker may wait for records, and so how soon a pump turns to a partition that it was given.
	fetchWaitMs = 500
	// silenceMeansGap is how long a broker must have had nothing to give below a partition's end, for those offsets to be a gap.
	silenceMeansGap = 10 * time.Second
	// firstFetchByID is the version of Fetch from which a topic that was made again cannot answer for the old one.
	firstFetchByID = 13
)

// cursor is a place in one cluster's partition.
type cursor struct {
	topic string
	id    [16]byte
	index int32
	// epoch is the leader's, or -1 if any will do.
	epoch int32
	next  int64
	// mayFallSilent is set if the partition may end in offsets that no batch stands for. Before Kafka 4, key compaction
	// could leave it so. Millrace always sends a batch.
	mayFallSilent bool
	silentSince   time.Time
}

func (t *topic) cursor(s *side, index int, from int64) cursor {
	return cursor{topic: t.name, id: s.id, index: int32(index), epoch: -1, next: from, mayFallSilent: t.compacted() && s.setting(topicconfig.AckAfter) == ""}
}

// fetched is a broker's answer for one cursor.
type fetched struct {
	*kmsg.FetchResponseTopicPartition
	// gapEnd, unless it is zero, says that no record lies from the cursor up to there.
	gapEnd int64
}

// fetch reads committed records. It has an answer for each cursor, which is empty if the broker left it out.
func fetch(ctx context.Context, from *kgo.Broker, cursors []*cursor, maxBytes int32) (answers []fetched, version int16, err error) {
	type key struct {
		topic string
		id    [16]byte
		index int32
	}
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes, request.IsolationLevel = fetchWaitMs, 1, maxBytes, 1
	at := make(map[key]int, 2*len(cursors))
	for i, c := range cursors {
		if i == 0 || cursors[i-1].topic != c.topic {
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: c.topic, TopicID: c.id})
		}
		t, p := &request.Topics[len(request.Topics)-1], kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = c.index, c.epoch, c.next, maxBytes
		t.Partitions = append(t.Partitions, p)
		at[key{topic: c.topic, index: c.index}], at[key{id: c.id, index: c.index}] = i, i
		answers = append(answers, fetched{FetchResponseTopicPartition: &kmsg.FetchResponseTopicPartition{LastStableOffset: -1}})
	}
	var asked kmsg.Request = request
	for _, c := range cursors {
		if c.id == ([16]byte{}) {
			asked = fetchByName{request}
		}
	}
	answer, err := from.Request(ctx, asked)
	if err != nil {
		return nil, 0, err
	}
	response := answer.(*kmsg.FetchResponse)
	for _, t := range response.Topics {
		for j, p := range t.Partitions {
			if i, ok := at[key{t.Topic, t.TopicID, p.Partition}]; ok {
				answers[i].FetchResponseTopicPartition = &t.Partitions[j]
			}
		}
	}
	findGaps(cursors, answers, response.ThrottleMillis > 0, time.Now())
	return answers, response.Version, kerr.ErrorForCode(response.ErrorCode)
}

// fetchByName is for a source whose topics have no ids.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return firstFetchByID - 1 }

// findGaps relies on a broker's giving at least one batch for the first partition that has any.
func findGaps(cursors []*cursor, answers []fetched, excused bool, now time.Time) {
	for i, c := range cursors {
		switch a := &answers[i]; {
		case len(a.RecordBatches) > 0 || a.ErrorCode != 0 || !c.mayFallSilent || a.LastStableOffset <= c.next:
			c.silentSince, excused = time.Time{}, excused || len(a.RecordBatches) > 0
		case excused:
		case c.silentSince.IsZero():
			c.silentSince = now
		case now.Sub(c.silentSince) >= silenceMeansGap:
			a.gapEnd, c.silentSince = a.LastStableOffset, time.Time{}
		}
	}
}
