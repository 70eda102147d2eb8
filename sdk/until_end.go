package sdk

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// probeBytes is what skipGaps reads of a partition at a time.
const probeBytes = 1 << 20

func (s *session) atEnd() bool {
	s.r.mu.Lock()
	defer s.r.mu.Unlock()
	for _, p := range s.partitions {
		if !p.started || p.position.Offset < p.end {
			return false
		}
	}
	return s.joined
}

// skipGaps moves positions over offsets that hold nothing to deliver: compacted,
// aborted or expired records. franz-go passes those without telling, so a
// partition that ends in them would never be seen to end.
func (s *session) skipGaps(ctx context.Context) error {
	for tp, from := range s.positions() {
		s.r.mu.Lock()
		p := s.partitions[tp]
		unfinished := p != nil && from.Offset < p.end && !s.r.paused[tp]
		s.r.mu.Unlock()
		if !unfinished {
			continue
		}
		next, err := s.nextDeliverable(ctx, tp, from.Offset)
		if errors.Is(err, ErrRetriable) {
			return nil // the next tick tries again
		} else if err != nil {
			return err
		}
		s.r.mu.Lock()
		if p.position == from && next > from.Offset {
			p.position = offsetOnly(min(next, p.end))
		}
		s.r.mu.Unlock()
	}
	return nil
}

// nextDeliverable returns an offset from which reading misses nothing that reading from the given one would give.
func (s *session) nextDeliverable(ctx context.Context, tp TopicPartition, from int64) (int64, error) {
	cfg, op := s.r.cfg, "consume "+tp.label()
	meta, err := metadata(ctx, s.client, []string{tp.Topic})
	if err != nil || len(meta.Topics) != 1 {
		return from, err
	}
	if code := meta.Topics[0].ErrorCode; code != 0 {
		return from, wrap(op, kerr.ErrorForCode(code))
	}
	leader, _, _ := s.client.PartitionLeader(tp.Topic, tp.Partition)
	if leader < 0 {
		return from, nil
	}
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = tp.Partition, from, probeBytes
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes, req.IsolationLevel, req.SessionEpoch = probeBytes, cfg.isolationByte(), -1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, TopicID: meta.Topics[0].TopicID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	resp, err := req.RequestWith(ctx, s.client.Broker(int(leader)))
	if err != nil || len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return from, wrap(op, err)
	}

	options := kgo.ProcessFetchPartitionOpts{Offset: from, Topic: tp.Topic, Partition: tp.Partition}
	if cfg.isolation == ReadCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	fetched, next := kgo.ProcessFetchPartition(options, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	switch {
	case errors.Is(fetched.Err, kerr.OffsetOutOfRange) && cfg.reset != ResetNone:
		to := Latest()
		if cfg.reset == ResetEarliest {
			to = Earliest()
		}
		return from, s.seek(ctx, to, []TopicPartition{tp})
	case len(fetched.Records) > 0:
		return fetched.Records[0].Offset, nil
	}
	return next, wrap(op, fetched.Err)
}
