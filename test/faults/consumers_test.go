//go:build faults

package faults

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

func (r *run) poll(ctx context.Context, client *kgo.Client, reader string) []*kgo.Record {
	fetches := client.PollFetches(ctx)
	fetches.EachError(func(topic string, partition int32, err error) {
		if ctx.Err() == nil {
			r.note("%s on %s/%d: %v", reader, topic, partition, err)
		}
	})
	return fetches.Records()
}

// follow reads topics from their start, outside any group, until ctx ends.
func (r *run) follow(ctx context.Context, reader string, committed bool, topics ...string) {
	options := []kgo.Opt{kgo.ConsumeTopics(topics...)}
	if committed {
		options = append(options, readCommitted())
	}
	client, drop := connect(r.addrs(), options...)
	defer drop()
	for pass := r.newPass(); rest(ctx, tick); {
		for _, record := range r.poll(ctx, client, reader) {
			r.read(reader, pass, committed, record)
		}
	}
}

// keepOwnOffsets stores where it is, as Flink and Spark do, and starts from there again and again. It keeps no
// leader epoch, so nothing could tell it that an offset has been given to another record.
func (r *run) keepOwnOffsets(ctx context.Context, reader string, topics ...string) {
	stored := map[string]map[int32]kgo.Offset{}
	for _, topic := range topics {
		stored[topic] = map[int32]kgo.Offset{}
	}
	for _, p := range partitionsOf(topics...) {
		stored[p.Topic][p.Index] = kgo.NewOffset().AtStart()
	}
	for pass := r.newPass(); ctx.Err() == nil; {
		client, drop := connect(r.addrs(), kgo.ConsumePartitions(stored), readCommitted())
		life, cancel := context.WithTimeout(ctx, 3*time.Second)
		var got []*kgo.Record
		for life.Err() == nil {
			got = append(got, r.poll(life, client, reader)...)
		}
		cancel()
		drop()
		for _, record := range got {
			r.read(reader, pass, true, record)
			stored[record.Topic][record.Partition] = kgo.NewOffset().At(record.Offset + 1)
		}
	}
}

// reread goes over old records again and again, while compaction moves them.
func (r *run) reread(ctx context.Context) {
	topics, random := allTopics(), r.source("rereader").random
	for rest(ctx, 2*tick) {
		pass, cancel := context.WithTimeout(ctx, 2*time.Second)
		r.follow(pass, "rereader", random.IntN(3) > 0, topics[random.IntN(len(topics))])
		cancel()
	}
}

// commitCounter counts the OffsetCommit requests that a client writes.
type commitCounter struct{ atomic.Int64 }

func (c *commitCounter) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.OffsetCommit.Int16() {
		c.Add(1)
	}
}

// consumeInGroup is one member, which commits what it has read, and now and then leaves and comes back.
func (r *run) consumeInGroup(ctx context.Context, group string, d dialect, topics []string) {
	for ctx.Err() == nil {
		var pass atomic.Int64
		var commits commitCounter
		rebalanced := func(context.Context, *kgo.Client, map[string][]int32) { pass.Store(int64(r.newPass())) }
		client, drop := connect(r.addrs(), append(d.options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topics...), readCommitted(),
			kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.WithHooks(&commits),
			kgo.OnPartitionsAssigned(rebalanced), kgo.OnPartitionsRevoked(rebalanced), kgo.OnPartitionsLost(rebalanced))...)
		for polls := 0; (polls < 25 || r.healed()) && rest(ctx, 2*tick); polls++ {
			records := r.poll(ctx, client, group)
			for _, record := range records {
				r.read(group, int(pass.Load()), true, record)
			}
			r.commit(ctx, client, group, records, &commits)
			client.AllowRebalance()
		}
		leaving, cancel := context.WithTimeout(ctx, time.Second)
		_ = client.LeaveGroupContext(leaving) // or else its session runs out
		cancel()
		drop()
	}
}

func (r *run) commit(ctx context.Context, client *kgo.Client, group string, records []*kgo.Record, commits *commitCounter) {
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout/2)
	defer cancel()
	began, before := r.now(), commits.Load()
	err := client.CommitRecords(ctx, records...)
	next := map[Partition]int64{}
	for _, record := range records {
		next[Partition{record.Topic, record.Partition}] = record.Offset + 1
	}
	for p, offset := range next {
		s := Sighting{Of: "commit of " + group, Partition: p, Offset: offset, Written: true}
		if err == nil {
			r.sight(began, s)
		}
		if s.Stray = true; err != nil || commits.Load() > before+1 {
			r.sight(began, s)
		}
	}
}

// watchOffsets asks one agent, leader or not, for offsets that must never fall.
func (r *run) watchOffsets(ctx context.Context, agent int, groups []string) {
	for ctx.Err() == nil {
		client, drop := connect(r.addrs()[agent:agent+1], kgo.MaxVersions(kversion.V2_8_0()), kgo.RequestTimeoutOverhead(callTimeout))
		broker := client.SeedBrokers()[0]
		// An agent serves others' partitions only to a young connection.
		for i := 0; i < 12 && rest(ctx, 3*tick); i++ {
			r.sightEnds(ctx, broker, EndOffset, 0)
			r.sightEnds(ctx, broker, "last stable offset", 1)
			for _, group := range groups {
				r.sightCommits(ctx, broker, group)
			}
		}
		drop()
	}
}

func (r *run) sightEnds(ctx context.Context, broker *kgo.Broker, of string, isolation int8) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = isolation
	for _, topic := range allTopics() {
		asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, p := range partitionsOf(topic) {
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.Index, CurrentLeaderEpoch: -1, Timestamp: -1})
		}
		request.Topics = append(request.Topics, asked)
	}
	began := r.now()
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 {
				r.sight(began, Sighting{Of: of, Partition: Partition{topic.Topic, p.Partition}, Offset: p.Offset})
			}
		}
	}
}

func (r *run) sightCommits(ctx context.Context, broker *kgo.Broker, group string) {
	began := r.now()
	response, err := (&kmsg.OffsetFetchRequest{Group: group}).RequestWith(ctx, broker)
	if err != nil || response.ErrorCode != 0 {
		return
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 {
				r.sight(began, Sighting{Of: "commit of " + group, Partition: Partition{topic.Topic, p.Partition}, Offset: p.Offset, InEtcdAlone: true})
			}
		}
	}
}

// readToMarks reads every partition from its start up to its end mark.
func (r *run) readToMarks(ctx context.Context) (map[Partition][]Record, error) {
	client, drop := connect(r.addrs(), kgo.ConsumeTopics(allTopics()...), readCommitted())
	defer drop()
	logs := map[Partition][]Record{}
	for left := len(partitionsOf(allTopics()...)); left > 0; {
		for _, fetched := range r.poll(ctx, client, "the final read") {
			record := recordOf(fetched)
			if logs[record.Partition] = append(logs[record.Partition], record); record.Key == endMark {
				left--
			}
		}
		if ctx.Err() != nil {
			return logs, fmt.Errorf("%d partitions cannot be read to their ends", left)
		}
	}
	return logs, nil
}
