package migrate

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/internal/tagged"
	"github.com/millrace/millrace/internal/wait"
)

const (
	// writesInFlight is how many fetches of one pump may be on their way to the bucket.
	writesInFlight = 8
	// bytesInFlight bounds those of all pumps together. The agent holds as much.
	bytesInFlight = 48 << 20
)

// pump copies the partitions that one of the source's brokers leads. Each fetch becomes one write to one agent, and the next
// fetch does not wait for it. A partition that meets any trouble drops out, and the copier starts it again from what is stored.
type pump struct {
	*copier
	leader int
	// agent takes the writes. It is -1 when another is to be picked.
	agent atomic.Int64
	turns chan struct{}
	// given is guarded by the copier's lock, and arrived signals it.
	given   []*partition
	arrived chan struct{}
}

func (p *pump) run(ctx context.Context) {
	var held []*partition
	for ctx.Err() == nil {
		p.mu.Lock()
		held, p.given = append(held, p.given...), nil
		held = slices.DeleteFunc(held, func(part *partition) bool {
			if part.stopped {
				p.release(part)
			}
			return part.stopped
		})
		p.mu.Unlock()
		if len(held) > 0 {
			held = p.step(ctx, held)
			continue
		}
		select {
		case <-p.arrived:
		case <-ctx.Done():
		}
	}
}

// piece is one partition's part of a write.
type piece struct {
	*partition
	batches []byte
	end     int64
}

// step fetches once and begins the write. It returns the partitions with those that were served last, so that none starves.
func (p *pump) step(ctx context.Context, held []*partition) []*partition {
	held = slices.Clone(held)
	asked := held[:min(len(held), partitionsPerRequest)]
	answers, err := p.read(ctx, asked)
	var pieces []piece
	var waiting, served []*partition
	size := 0
	for i, part := range asked {
		next, failure := piece{partition: part}, err
		if err == nil {
			next.batches, next.end, failure = batchesOf(answers[i], part.next)
		}
		if failure != nil {
			p.fail(part, p.source.fault("read it", failure), true)
		}
		if len(next.batches) == 0 {
			waiting = append(waiting, part)
			continue
		}
		part.next, pieces, served, size = next.end, append(pieces, next), append(served, part), size+len(next.batches)
	}
	if len(pieces) > 0 {
		p.write(ctx, pieces, int64(size))
		p.spare(ctx, size)
	}
	return slices.Concat(held[len(asked):], waiting, served)
}

func batchesOf(answer fetched, from int64) (batches []byte, end int64, err error) {
	switch {
	case answer.ErrorCode != 0:
		return nil, from, kerr.ErrorForCode(answer.ErrorCode)
	case answer.gapEnd != 0:
		batches, err = gap(from, answer.gapEnd)
		return batches, answer.gapEnd, err
	}
	return convert(answer.FetchResponseTopicPartition, from)
}

func (p *pump) read(ctx context.Context, parts []*partition) ([]fetched, error) {
	cursors := make([]*cursor, len(parts))
	for i, part := range parts {
		cursors[i] = &part.cursor
	}
	answers, version, err := fetch(ctx, p.source.bulk.Broker(p.leader), cursors, p.fetchLimit())
	if err != nil || version >= firstFetchByID {
		return answers, err
	}
	// What was asked for by name may have come from a topic that was made again.
	var names []string
	for i, part := range parts {
		if len(answers[i].RecordBatches) > 0 && !slices.Contains(names, part.topic) {
			names = append(names, part.topic)
		}
	}
	if len(names) == 0 {
		return answers, nil
	}
	now, err := p.source.topics(ctx, p.selects, names...)
	for i, part := range parts {
		if s := now[part.topic]; len(answers[i].RecordBatches) > 0 && (s == nil || s.err != nil || s.id != part.id) {
			answers[i].ErrorCode = kerr.InconsistentTopicID.Code
		}
	}
	return answers, err
}

// fetchLimit keeps a fetch to a quarter of a second at the rate that was asked for.
func (m *Migration) fetchLimit() int32 {
	if m.BytesPerSecond > 0 {
		return int32(min(fetchBytes, m.BytesPerSecond/4+1))
	}
	return fetchBytes
}

// spare waits until so many bytes are within the rate.
func (m *Migration) spare(ctx context.Context, bytes int) {
	for ; m.limiter != nil && bytes > 0; bytes -= m.limiter.Burst() {
		m.moved.Add(1)
		if !wait.For(ctx, m.limiter.ReserveN(time.Now(), min(bytes, m.limiter.Burst())).Delay()) {
			return
		}
	}
}

// inTurn is a write that says when it has taken its turn on the connection, after which the next cannot overtake it.
type inTurn struct {
	*kmsg.ProduceRequest
	taken func()
}

func (t inTurn) AppendTo(dst []byte) []byte {
	defer t.taken()
	return t.ProduceRequest.AppendTo(dst)
}

func (p *pump) write(ctx context.Context, pieces []piece, size int64) {
	if p.room.Acquire(ctx, min(size, bytesInFlight)) != nil {
		return
	}
	p.turns <- struct{}{}
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis, request.UnknownTags = -1, requestTimeoutMs, tagged.Copy.Mark(nil)
	p.mu.Lock()
	for _, piece := range pieces {
		piece.users++
		request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{
			Topic: piece.topic, TopicID: piece.copyID, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: piece.index, Records: piece.batches}},
		})
	}
	p.mu.Unlock()
	p.agent.CompareAndSwap(-1, int64(p.here.anyBroker()))
	agent, queued := p.agent.Load(), make(chan struct{})
	taken := sync.OnceFunc(func() { close(queued) })
	p.tasks.Go(func() {
		defer p.room.Release(min(size, bytesInFlight))
		defer func() { <-p.turns }()
		response, err := p.here.bulk.Broker(int(agent)).Request(ctx, inTurn{request, taken})
		taken()
		if err == nil && len(response.(*kmsg.ProduceResponse).Topics) != len(pieces) {
			err = errors.New("the answer is for other partitions")
		}
		for i, piece := range pieces {
			failure := err
			if err == nil {
				answer := response.(*kmsg.ProduceResponse).Topics[i].Partitions[0]
				failure = answered(answer.ErrorCode, answer.ErrorMessage)
			}
			if failure != nil && !lasting(failure) && !errors.Is(failure, kerr.OffsetOutOfRange) {
				p.agent.CompareAndSwap(agent, -1)
			}
			p.written(piece, p.here.fault("write it", failure))
		}
	})
	<-queued
}
