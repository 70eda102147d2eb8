package sdk

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// maxWorkers is far more than a service can use, and catches a size given by mistake.
	maxWorkers = 10_000
	// spreadLookahead, times the workers, is how far a batch's work may run ahead of its first
	// unfinished record. All that lies between must finish before a transaction can end.
	spreadLookahead = 4
)

// Ordering says which records workers must handle one after another.
type Ordering int

const (
	// ByPartition handles each partition's records in order, so it uses at most one worker for each.
	ByPartition Ordering = iota
	// ByKey handles the records of each key in a partition in order. Those without a key have no order.
	ByKey
)

// Workers lets the guarantee loops run n calls of their handler at once. An offset is committed only
// when nothing before it is unfinished. [Consumer.ExactlyOnceSQL] always goes by partition, which also
// keeps each key in order, since a partition's offset is saved with its work.
func Workers(n int, order Ordering) Option {
	return func(c *config) error {
		if n < 1 || n > maxWorkers || order != ByPartition && order != ByKey {
			return fmt.Errorf("the option Workers takes a number from 1 to %d, and ByPartition or ByKey", maxWorkers)
		}
		c.workers, c.ordering = n, order
		return nil
	}
}

// grain is what one call of a loop's process function takes.
type grain int

const (
	oneRecord grain = iota
	manyRecords
	manyRecordsByPartition
)

// processor returns how many of a batch's leading records it finished.
type processor[K, V any] func(ctx context.Context, b batch[K, V], yield func() bool) (int, error)

// dispatch runs a loop whose pieces of work are independent of each other.
func (c *Consumer[K, V]) dispatch(ctx context.Context, size grain, process processor[K, V]) error {
	if c.r.cfg.workers > 1 {
		for {
			err := c.dispatchToPool(ctx, size, process)
			if !errors.Is(err, errTopicRemade) {
				return err
			}
			c.r.abandonSession()
		}
	}
	var reused []Record[K, V]
	limit, yield := c.r.cfg.maxPollRecords, c.r.shouldYield
	if size == oneRecord {
		limit, reused = 1, make([]Record[K, V], 1)
	}
	return c.run(ctx, limit, reused, func(b batch[K, V]) error {
		done, err := process(ctx, b, yield)
		b.session.advance(done)
		if err != nil && errors.Is(err, errTopicRemade) {
			b.session.abandon()
			return nil
		}
		return err
	})
}

// dispatchToPool goes on polling while workers handle what came before, so a slow record holds up only its lane.
func (c *Consumer[K, V]) dispatchToPool(ctx context.Context, size grain, process processor[K, V]) (err error) {
	r, cfg := c.r, c.r.cfg
	byKey, lookahead := cfg.ordering == ByKey && size != manyRecordsByPartition, 1
	if byKey && size == oneRecord {
		lookahead = max(cfg.maxPollRecords, cfg.workers)
	} else if byKey {
		lookahead = 2 * cfg.maxPollRecords // or each batch would wait for the slowest part of the last
	}
	polling, stopPolling := context.WithCancel(ctx)
	defer stopPolling()
	workers := newPool(ctx, cfg.workers, lookahead, stopPolling)
	r.setPool(workers)
	defer func() {
		defer r.setPool(nil)
		workers.halt()
		err = errors.Join(err, workers.wait())
	}()

	newTask := func(part batch[K, V], lane string, free bool) *task {
		return &task{records: part.raw, lane: lane, free: free, work: func(ctx context.Context, yield func() bool) (int, error) {
			return process(ctx, part, yield)
		}}
	}
	return c.run(polling, cfg.maxPollRecords, nil, func(b batch[K, V]) error {
		for tp, run := range b.runs() {
			switch {
			case size == oneRecord:
				for i, record := range run.raw {
					workers.add(tp, newTask(run.slice(i, i+1), string(record.Key), record.Key == nil))
				}
			case byKey:
				var tasks []*task
				for lane, part := range run.shards(cfg.workers) {
					tasks = append(tasks, newTask(part, strconv.Itoa(lane), false))
				}
				workers.add(tp, tasks...)
			default:
				workers.add(tp, newTask(run, "", false))
			}
		}
		b.session.advance(len(b.raw))
		return nil
	})
}

// shards splits a batch in at most n, with all of a key's records in the same.
func (b batch[K, V]) shards(n int) map[int]batch[K, V] {
	parts := map[int]batch[K, V]{}
	for i, record := range b.raw {
		lane := int(record.Offset % int64(n))
		if record.Key != nil {
			lane = int(crc32.ChecksumIEEE(record.Key) % uint32(n))
		}
		part := parts[lane]
		parts[lane] = batch[K, V]{b.session, append(part.records, b.records[i]), append(part.raw, record), b.undecoded}
	}
	return parts
}

// spread calls handle for leading records, on the workers, for a loop that must wait for them all.
// Once enough is true it finishes what has begun. It returns how many leading records are finished.
func (c *config) spread(ctx context.Context, records []*kgo.Record, enough func() bool, handle func(context.Context, int) error) (int, error) {
	if c.workers == 1 {
		for i := range records {
			if err := ctx.Err(); err != nil || i > 0 && enough() {
				return i, err
			}
			if err := handle(ctx, i); err != nil {
				return i, err
			}
		}
		return len(records), nil
	}
	// One queue for all partitions, so that what is finished after a drain is a leading part of records.
	var all TopicPartition
	workers, finished := newPool(ctx, c.workers, spreadLookahead*c.workers, func() {}), make([]bool, len(records))
	defer workers.remove(all)
	for i, record := range records {
		t := &task{records: records[i : i+1], lane: partitionOf(record).label()}
		if c.ordering == ByKey {
			t.lane, t.free = t.lane+"/"+string(record.Key), record.Key == nil
		}
		t.work = func(ctx context.Context, _ func() bool) (int, error) {
			if err := handle(ctx, i); err != nil {
				return 0, err
			}
			if finished[i] = true; enough() {
				workers.halt()
			}
			return 1, nil
		}
		workers.add(all, t)
	}
	err := workers.wait()
	for i, done := range finished {
		if !done && err == nil {
			return i, ctx.Err()
		} else if !done {
			return i, err
		}
	}
	return len(records), nil
}

// interleave takes from each partition in turn, so that a batch has work for as many workers as it can.
func interleave(records []*kgo.Record) []*kgo.Record {
	var runs [][]*kgo.Record
	for from, to := range runsOf(records) {
		runs = append(runs, records[from:to])
	}
	mixed := make([]*kgo.Record, 0, len(records))
	for len(runs) > 0 {
		left := runs[:0]
		for _, run := range runs {
			if mixed = append(mixed, run[0]); len(run) > 1 {
				left = append(left, run[1:])
			}
		}
		runs = left
	}
	return mixed
}

// setPool attaches a loop's workers, or detaches them and leaves what they did not finish next in line.
func (r *reader) setPool(workers *pool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.session; s != nil {
		r.takeBack(s, sortedPartitions(s.partitions))
	}
	r.pool = workers
}

func (r *reader) currentPool() *pool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pool
}

// recall ends the workers' part in some partitions. What is under way gets grace to finish, and is then cancelled.
func (r *reader) recall(s *session, partitions []TopicPartition, grace time.Duration) {
	workers := r.currentPool()
	if workers == nil {
		return
	}
	patience, cancel := context.WithTimeout(r.closing, grace)
	defer cancel()
	workers.drain(patience, r.closing, partitions) // Close does not wait, since a handler may be its caller
	r.mu.Lock()
	defer r.mu.Unlock()
	r.takeBack(s, partitions)
}

// takeBack moves positions back over what the workers did not finish. The caller holds mu.
func (r *reader) takeBack(s *session, partitions []TopicPartition) {
	if r.pool == nil {
		return
	}
	for _, tp := range partitions {
		at, unfinished := r.pool.remove(tp)
		if p := s.partitions[tp]; unfinished && p != nil && at.Offset < p.position.Offset {
			p.position, p.moved, r.changed = at, true, true
		}
	}
}

// awaitWorkers reports whether the workers are ready for a fetch, or for its end, before ctx ends.
func (r *reader) awaitWorkers(ctx context.Context, atEnd bool) bool {
	workers := r.currentPool()
	if workers == nil {
		return true
	}
	waiting, cancel := r.untilWoken(ctx)
	defer cancel()
	return workers.await(waiting, func() bool { return workers.idle() || !atEnd && workers.bytes < r.cfg.fetchMaxBytes })
}
