//go:build bench

package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/test/rig"
)

const shareWorkers = 8

// work has a share group accept a partition's backlog, and returns records a second from the first that it got.
func (s *system) work() (rate float64) {
	s.withTopic(1, func(topic string) {
		s.bench("--topic", topic, "--records", records, "--read", "none")
		admin := s.client()
		defer admin.Close()
		rig.Eventually(s, "the group's start", func() error {
			resp, err := (&kmsg.AlterShareGroupOffsetsRequest{GroupID: topic, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
				Topic: topic, Partitions: make([]kmsg.AlterShareGroupOffsetsRequestTopicPartition, 1),
			}}}).RequestWith(s.Context(), admin)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(resp.ErrorCode)
		})
		ctx, done := context.WithCancel(rig.Patiently(s))
		defer done()
		began, ended := sync.OnceValue(time.Now), sync.OnceValue(time.Now)
		var accepted atomic.Int64
		var workers sync.WaitGroup
		for range shareWorkers {
			client := s.client(kgo.ShareGroup(topic), kgo.ConsumeTopics(topic))
			workers.Go(func() {
				defer client.Close()
				for ctx.Err() == nil {
					if count := client.PollFetches(ctx).NumRecords(); count > 0 {
						began()
						if client.MarkAcks(kgo.AckAccept); accepted.Add(int64(count)) >= records {
							ended()
							done()
						}
					}
				}
			})
		}
		workers.Wait()
		rig.Same(s, true, accepted.Load() >= records)
		rate = records / ended().Sub(began()).Seconds()
	})
	return rate
}

func TestShareGroups(t *testing.T) {
	tb := newTable(t, "share groups", "workers on one partition", "Millrace records/s", "Kafka records/s", "ratio")
	ours, theirs := millrace(t, false), kafka(t, 1, false)
	theirs.work() // lets the JVM compile
	m := medians(func() []float64 { return []float64{ours.work(), theirs.work()} })
	tb.row("%d | %.0f | %.0f | %.2f", shareWorkers, m[0], m[1], m[0]/m[1])
}
