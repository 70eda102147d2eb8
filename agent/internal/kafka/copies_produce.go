package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/agent/internal/intake"
	"github.com/millrace/millrace/internal/record"
	"github.com/millrace/millrace/internal/segment"
	"github.com/millrace/millrace/metadata/state"
)

// produceCopies is serveProduce for batches that keep their offsets. Any agent takes them for any partition, so a copier
// need not sort them by leader. A partition's answer is an error if any of its runs failed, though earlier ones may be stored.
func (p *production) produceCopies(ctx context.Context, asks []topicAsk) Answer {
	c := p.call
	p.response.Topics = make([]kmsg.ProduceResponseTopic, len(asks))
	for i, topic := range c.viewTopics(ctx, asks, opAlter, p.storageError()) {
		asked, outs := &p.request.Topics[i], make([]kmsg.ProduceResponseTopicPartition, len(p.request.Topics[i].Partitions))
		p.response.Topics[i] = kmsg.ProduceResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: outs}
		described := &segment.Topic{Name: topic.name, ID: topic.id, Partitions: topic.partitions, Configs: topic.configs}
		for j, partition := range asked.Partitions {
			out := &outs[j]
			out.Default()
			out.Partition, out.BaseOffset = partition.Partition, -1
			runs, why := p.checkCopied(&topic, partition)
			asked.Partitions[j].Records = nil
			out.ErrorCode, out.ErrorMessage = why.fields()
			for _, run := range runs {
				write := &intake.Write{Topic: described, Partition: state.PartitionID{Topic: topic.number, Index: partition.Partition}, Batch: run, Copied: true}
				p.writes, p.answers = append(p.writes, write), append(p.answers, pendingAnswer{partition: out})
				c.countCrossZone(len(run))
			}
		}
	}
	c.Client.window.inFlight.Add(1) // which the answer takes back
	p.submit(ctx)
	return func() kmsg.Response { return p.answer(ctx) }
}

func (p *production) checkCopied(topic *topicView, partition kmsg.ProduceRequestTopicPartition) ([][]byte, problem) {
	switch _, code := topic.partition(partition.Partition); {
	case code != 0:
		return nil, problem{code: code}
	case !p.call.mayTopic(opWrite, topic.name):
		return nil, problem{code: kerr.TopicAuthorizationFailed.Code}
	case !topic.isCopy():
		return nil, refused(state.NotACopy)
	}
	runs, err := copiedRuns(partition.Records, int(produceEntries.Max)-len(p.writes))
	if err != nil {
		return nil, fail(batchError(err), "%s", err)
	}
	return runs, problem{}
}

// copiedRuns checks batches that must leave no offset out, and cuts them into at most so many runs that each fit a chunk and a segment.
func copiedRuns(batches []byte, most int) (runs [][]byte, err error) {
	var base, end int64
	size := 0
	for b, err := range record.Split(batches) {
		if err == nil {
			err = record.PrepareCopied(b)
		}
		switch {
		case err != nil:
			return nil, err
		case size == 0:
			base = b.BaseOffset()
		case b.BaseOffset() != end:
			return nil, fmt.Errorf("%w: it begins at offset %d, and the one before it ends at %d", record.ErrInvalid, b.BaseOffset(), end-1)
		case size+len(b) > segment.MaxChunkBytes || b.EndOffset()-base > segment.MaxSegmentSpan:
			runs, batches, base, size = append(runs, batches[:size]), batches[size:], b.BaseOffset(), 0
		}
		if end, size = b.EndOffset(), size+len(b); len(runs) >= most {
			return nil, fmt.Errorf("%w: the request has more than %d runs of batches: split it", record.ErrTooLarge, produceEntries.Max)
		}
	}
	if size == 0 {
		return nil, fmt.Errorf("%w: there is none", record.ErrInvalid)
	}
	return append(runs, batches), nil
}
