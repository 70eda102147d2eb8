package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/agent/internal/fetch"
	"github.com/millrace/millrace/metadata/state"
)

// Version 0 answers with a list of offsets. Later versions add the special timestamps below. Nothing is
// tiered here, so the local log is the whole log.
const (
	latestOffset        = -1
	earliestOffset      = -2
	maxTimestampOffset  = -3 // version 7
	earliestLocalOffset = -4 // version 8
	latestTieredOffset  = -5 // version 9
)

// concurrentSeeks is how many partitions of one request are searched by time at once.
const concurrentSeeks = 8

func serveListOffsets(ctx context.Context, c *Call, req *kmsg.ListOffsetsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListOffsetsResponse)
	current := c.barrier(ctx) == nil
	var seeks errgroup.Group
	seeks.SetLimit(concurrentSeeks)
	for _, t := range req.Topics {
		topic := c.viewTopicNow(t.Topic, opDescribe)
		if !current {
			topic.code = kerr.NotLeaderForPartition.Code
		}
		twice := repeated(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) int32 { return p.Partition })
		outs := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: outs})
		for i, p := range t.Partitions {
			out := &outs[i]
			out.Default()
			id, code := topic.partitionAt(p.Partition, p.CurrentLeaderEpoch)
			switch {
			case code != 0:
			case twice[p.Partition] && req.Version > 0:
				code = kerr.InvalidRequest.Code
			case p.Timestamp < latestTieredOffset || p.Timestamp < earliestOffset && int64(req.Version) < 4-p.Timestamp:
				code = kerr.UnsupportedVersion.Code
			}
			if out.Partition, out.ErrorCode = p.Partition, code; code != 0 {
				continue
			}
			if p.Timestamp < 0 && p.Timestamp != maxTimestampOffset {
				listOffset(ctx, c, req, id, p.Timestamp, out)
				continue
			}
			seeks.Go(func() error {
				listOffset(ctx, c, req, id, p.Timestamp, out)
				return nil
			})
		}
	}
	_ = seeks.Wait()
	return resp
}

func listOffset(ctx context.Context, c *Call, req *kmsg.ListOffsetsRequest, id state.PartitionID, timestamp int64, out *kmsg.ListOffsetsResponseTopicPartition) {
	found, err := fetch.Found{Offset: -1, Timestamp: -1}, error(nil)
	switch {
	case timestamp >= 0:
		found, err = c.Reader.FirstAtOrAfter(ctx, id, timestamp)
	case timestamp == maxTimestampOffset:
		found, err = c.Reader.Latest(ctx, id)
	}
	if err != nil {
		out.ErrorCode = readErrorCode(err, true)
		return
	}
	c.Journal.View(func(s *state.State) {
		p := s.Partition(id)
		if p == nil {
			out.ErrorCode = kerr.UnknownTopicOrPartition.Code
			return
		}
		end := p.End
		if req.IsolationLevel == 1 {
			end = s.Visible(id)
		}
		switch {
		case timestamp == latestOffset || req.Version == 0 && timestamp >= 0 && found.Offset < 0:
			found.Offset = end
		case timestamp == earliestOffset || timestamp == earliestLocalOffset:
			found.Offset = p.Start
		case found.Offset < 0 || found.Offset >= end:
			return
		}
		out.Offset, out.Timestamp, out.LeaderEpoch = found.Offset, found.Timestamp, state.EpochAt(p.Epochs, found.Offset)
		out.OldStyleOffsets = []int64{found.Offset}
	})
}
