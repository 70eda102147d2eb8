//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
	"github.com/millrace/millrace/test/rig"
)

const (
	widePartitions = 10_000
	// busyTopics hold a fifth of a million partitions.
	busyTopics = state.MaxPartitions / 5 / widePartitions
)

func wideTopic(n int) string { return fmt.Sprint("wide-", n) }

func (s *system) createWide(topics int) {
	admin := kadm.NewClient(s.client())
	defer admin.Close()
	for n := range topics {
		_, err := admin.CreateTopic(s.Context(), widePartitions, 1, nil, wideTopic(n))
		rig.Must(s.T, err)
	}
}

// ask sends a request to the agent as it is.
func (s *system) ask(client *kgo.Client, request kmsg.Request) kmsg.Response {
	response, err := client.SeedBrokers()[0].RetriableRequest(s.Context(), request)
	rig.Must(s.T, err)
	return response
}

// writeWide has each of some producers write a record to every partition of the busy topics, and waits for the merges.
func (s *system) writeWide(producers int64) {
	client := s.client(kgo.MaxVersions(kversion.V3_6_0()))
	defer client.Close()
	for id := range producers {
		batch, err := record.Build(record.Producer{ID: id + 1<<30}, record.None, record.Record{Timestamp: time.Now().UnixMilli(), Value: make([]byte, 100)})
		rig.Must(s.T, err)
		for n := range busyTopics {
			topic := kmsg.ProduceRequestTopic{Topic: wideTopic(n)}
			for index := range int32(widePartitions) {
				topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: index, Records: batch})
			}
			rig.Eventually(s, "a write", func() error {
				answer := s.ask(client, &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{topic}}).(*kmsg.ProduceResponse)
				return rig.Differs(-1, slices.IndexFunc(answer.Topics[0].Partitions, func(p kmsg.ProduceResponseTopicPartition) bool { return p.ErrorCode != 0 }))
			})
		}
	}
	rig.Eventually(s, "the merges", func() error { return rig.Differs(true, s.agent.Metric("millrace_unmerged_extents") < 200_000) })
}

func TestAMillionPartitions(t *testing.T) {
	const idleFor = 20 * time.Second
	tb := newTable(t, "partitions", "partitions", "holding data", "ready after s", "peak memory, MiB", "idle, % of a core")
	s := millrace(t, false)
	s.createWide(state.MaxPartitions / widePartitions)
	s.writeWide(1)
	s.agent.Terminate()
	began := time.Now()
	s.agent = s.another()
	ready := time.Since(began)
	time.Sleep(idleFor / 2) // its first look at each partition
	before := cpuOf(t, s.agent.Process)
	time.Sleep(idleFor)
	tb.row("%.0f | %d | %.1f | %.0f | %.1f", s.agent.Metric("millrace_partitions"), busyTopics*widePartitions, ready.Seconds(), peakMiB(t, s.agent.Process),
		100*(cpuOf(t, s.agent.Process)-before)/idleFor.Seconds())
}

// fillCaps appends what clients would take minutes to ask for.
func fillCaps(t *testing.T, etcd *rig.Etcd) {
	client, err := clientv3.New(clientv3.Config{Endpoints: etcd.Endpoints()})
	rig.Must(t, err)
	defer client.Close()
	journal, err := metadata.Open(t.Context(), metadata.NewEtcd(client, metadata.DefaultPrefix), metadata.Config{SessionTTL: time.Minute})
	rig.Must(t, err)
	defer journal.Close()
	rig.Must(t, journal.Enter(t.Context()))
	add := func(n int, command func(int) state.Command) {
		var commands []state.Command
		for i := range n {
			if commands = append(commands, command(i)); len(commands) < 10_000 && i+1 < n {
				continue
			}
			for _, outcome := range journal.AppendAll(t.Context(), commands...) {
				if outcome.Err != nil || outcome.Refusal != "" {
					t.Fatalf("%T: %+v", commands[0], outcome)
				}
			}
			commands = nil
		}
	}
	var topics, partitions int
	journal.View(func(s *state.State) {
		topics, partitions = state.MaxTopics-len(s.Topics), state.MaxPartitions-s.PartitionCount()
	})
	add(topics, func(i int) state.Command {
		return &state.CreateTopic{ID: state.TopicID{1, byte(i), byte(i >> 8), byte(i >> 16)}, Name: fmt.Sprint("topic-", i), Partitions: int32((partitions + i) / topics)}
	})
	add(state.MaxTransactionalIDs, func(i int) state.Command {
		return &state.InitTransactions{ID: fmt.Sprint("sink-", i), TimeoutMs: 60_000, Current: state.NoProducer}
	})
	// Each group takes its share of state.MaxGroupBytes, in offsets of the first topic.
	add(state.MaxGroups, func(i int) state.Command {
		commit := &state.CommitOffsets{Group: fmt.Sprint("group-", i), Claim: state.Claim{Generation: -1}, Offsets: map[state.PartitionID]state.GroupOffset{}}
		for index := range int32(37) {
			commit.Offsets[state.PartitionID{Topic: 1, Index: index}] = state.GroupOffset{Offset: 1}
		}
		return commit
	})
	add(state.MaxUsers, func(i int) state.Command {
		return &state.AlterUser{Name: fmt.Sprint("user-", i), Set: map[int8]state.Credential{1: {Iterations: 4096, Salt: make([]byte, 32)}}}
	})
	add(state.MaxACLs, func(i int) state.Command {
		return &state.CreateACL{ACL: state.ACL{ResourceType: 2, Pattern: 3, Resource: fmt.Sprint("topic-", i), Principal: "User:ada", Host: "*", Operation: 3, Permission: 3}}
	})
}

// TestLockHolds fills every cap at once, and has entries arrive all the while, so that no long hold goes unseen.
func TestLockHolds(t *testing.T) {
	tb := newTable(t, "lock", "after", "longest hold so far, ms")
	etcd := rig.StartEtcd(t, 1)
	s := millraceOn(t, etcd, false)
	s.createWide(busyTopics)
	s.writeWide(state.MaxProducerLogs / (busyTopics * widePartitions))
	fillCaps(t, etcd)
	s.agent.Restart()
	client := s.client(kgo.BrokerMaxReadBytes(1<<30), kgo.RequestTimeoutOverhead(2*time.Minute))
	defer client.Close()

	var writer sync.WaitGroup
	done := make(chan struct{})
	defer writer.Wait()
	defer close(done)
	writer.Go(func() {
		own := s.client()
		defer own.Close()
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
				_, _ = own.SeedBrokers()[0].Request(t.Context(), kmsg.NewPtrInitProducerIDRequest())
			}
		}
	})
	after := func(what string, work func()) {
		work()
		tb.row("%s | %.0f", what, 1000*s.agent.Metric("millrace_state_lock_longest_seconds"))
	}
	after("every topic, group, transaction and size was listed", func() {
		for _, request := range []kmsg.Request{kmsg.NewPtrMetadataRequest(), kmsg.NewPtrListGroupsRequest(), kmsg.NewPtrListTransactionsRequest(), kmsg.NewPtrDescribeLogDirsRequest()} {
			s.ask(client, request)
		}
	})
	after("the console's pages and the metrics were read", func() {
		for _, page := range []string{"overview", "topics", "groups", "transactions", "topic?name=" + wideTopic(0)} {
			s.agent.Get("/api/" + page)
		}
	})
	after("a topic with 10,000 partitions and 3.7 million offsets was deleted", func() {
		_, err := kadm.NewClient(client).DeleteTopic(t.Context(), wideTopic(0))
		rig.Must(t, err)
	})
	after("all else expired, and checkpoints were written", func() {
		settings := "producer.id.expiration.ms=1000 transactional.id.expiration.ms=1000 offsets.retention.minutes=1"
		rig.Run(t, rig.Millrace(t, slices.Concat([]string{"cluster", "config", "set", "--brokers", s.addr}, strings.Fields(settings))...))
		for _, series := range []string{"millrace_producer_states", "millrace_transactional_ids", "millrace_groups"} {
			for deadline := time.Now().Add(10 * time.Minute); s.agent.Metric(series) > 0; time.Sleep(5 * time.Second) {
				if time.Now().After(deadline) {
					t.Fatalf("%s does not fall", series)
				}
			}
		}
	})
}
