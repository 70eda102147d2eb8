package sdk

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// taskOverhead is roughly what a waiting record takes in memory besides its key, value and headers.
const taskOverhead = 512

// pool runs tasks on a bounded number of goroutines. Tasks of one lane run one
// after another, and each partition knows its first record that is not finished.
type pool struct {
	ctx     context.Context
	workers int
	// lookahead is how many records past a partition's first unfinished one a task may
	// begin. It bounds what a crash repeats, and what a drain has to finish.
	lookahead int
	onFailure func()

	mu      sync.Mutex
	changed sync.Cond
	queues  map[TopicPartition]*queue
	ready   []*task
	running int
	bytes   int
	halted  bool
	failure error
}

// queue is one partition's tasks, from the first that is not finished.
type queue struct {
	ctx      context.Context
	cancel   context.CancelFunc
	draining atomic.Bool

	tasks    []*task
	released int              // so many of tasks have joined their lanes
	lanes    map[string]*task // the last released task of each lane
	active   int              // tasks that are ready or running
	reach    int              // the place of the furthest task that has begun
	added    int
}

type task struct {
	records []*kgo.Record // those that are not finished
	lane    string
	free    bool // it is in no lane
	// work returns how many records it finished. It should give up a wait once yield is true.
	work func(ctx context.Context, yield func() bool) (int, error)

	queue     *queue
	place     int // how many records the queue had been given before
	bytes     int
	successor *task
}

func newPool(ctx context.Context, workers, lookahead int, onFailure func()) *pool {
	p := &pool{ctx: ctx, workers: workers, lookahead: lookahead, onFailure: onFailure, queues: map[TopicPartition]*queue{}}
	p.changed.L = &p.mu
	return p
}

// add queues tasks whose records together are the next of a partition.
func (p *pool) add(tp TopicPartition, tasks ...*task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queues[tp]
	if q == nil {
		q = &queue{lanes: map[string]*task{}, reach: -1}
		q.ctx, q.cancel = context.WithCancel(p.ctx)
		q.draining.Store(p.halted)
		p.queues[tp] = q
	}
	place := q.added
	for _, t := range tasks {
		t.queue, t.place = q, place
		for _, record := range t.records {
			t.bytes += taskOverhead + payloadBytes(record)
		}
		p.bytes += t.bytes
		q.added += len(t.records)
	}
	q.tasks = append(q.tasks, tasks...)
	p.release(q)
}

// release lets tasks into their lanes, and starts workers for those that are ready.
func (p *pool) release(q *queue) {
	for ; q.released < len(q.tasks) && !q.draining.Load(); q.released++ {
		t := q.tasks[q.released]
		if t.place-q.tasks[0].place >= p.lookahead {
			break
		}
		if last := q.lanes[t.lane]; last != nil && !t.free {
			last.successor = t
		} else {
			p.makeReady(t)
		}
		if !t.free {
			q.lanes[t.lane] = t
		}
	}
}

func (p *pool) makeReady(t *task) {
	t.queue.active++
	p.ready = append(p.ready, t)
	p.startReady()
}

func (p *pool) startReady() {
	for p.running < p.workers && len(p.ready) > 0 {
		t, q := p.ready[0], p.ready[0].queue
		p.ready[0], p.ready = nil, p.ready[1:]
		// A drain still fills the gaps behind what has begun, so that the next owner repeats nothing.
		if q.ctx.Err() != nil || q.draining.Load() && t.place > q.reach {
			q.active--
			p.changed.Broadcast()
			continue
		}
		q.reach = max(q.reach, t.place)
		p.running++
		go p.run(t)
	}
}

func (p *pool) run(t *task) {
	done, err := 0, errors.New("a handler ended its goroutine")
	defer func() {
		if value := recover(); value != nil {
			err = &workerPanic{value, debug.Stack()}
		}
		p.finish(t, done, err)
	}()
	done, err = t.work(t.queue.ctx, t.queue.draining.Load)
}

func (p *pool) finish(t *task, done int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.changed.Broadcast()
	q := t.queue
	p.running--
	q.active--
	// What a cancelled task returns says nothing about its record.
	if _, panicked := err.(*workerPanic); panicked || err != nil && p.failure == nil && q.ctx.Err() == nil {
		p.failure = err
		p.haltLocked()
		p.onFailure()
	}
	if t.records = t.records[done:]; len(t.records) == 0 {
		if t.successor != nil {
			p.makeReady(t.successor)
		} else if q.lanes[t.lane] == t {
			delete(q.lanes, t.lane)
		}
		for q.released > 0 && len(q.tasks[0].records) == 0 {
			p.bytes -= q.tasks[0].bytes
			q.tasks[0], q.tasks, q.released = nil, q.tasks[1:], q.released-1
		}
		p.release(q)
	}
	p.startReady()
}

// halt drains every partition, for good.
func (p *pool) halt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.haltLocked()
}

func (p *pool) haltLocked() {
	p.halted = true
	for _, q := range p.queues {
		q.draining.Store(true)
	}
}

// await waits until ctx ends or done, which runs under the lock, is true.
func (p *pool) await(ctx context.Context, done func() bool) bool {
	defer context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.changed.Broadcast()
	})()
	p.mu.Lock()
	defer p.mu.Unlock()
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		p.changed.Wait()
	}
	return true
}

func (p *pool) idle() bool { return p.running == 0 }

// wait returns the first failure once nothing runs, and passes a worker's panic on.
func (p *pool) wait() error {
	var failure error
	p.await(context.Background(), func() bool { failure = p.failure; return p.idle() })
	if panicked, ok := failure.(*workerPanic); ok {
		panic(panicked)
	}
	return failure
}

// drain lets the partitions' work come to rest until patience ends, then cancels it, and waits until closing ends.
func (p *pool) drain(patience, closing context.Context, partitions []TopicPartition) {
	var queues []*queue
	p.mu.Lock()
	for _, tp := range partitions {
		if q := p.queues[tp]; q != nil {
			q.draining.Store(true)
			queues = append(queues, q)
		}
	}
	p.mu.Unlock()
	atRest := func() bool {
		for _, q := range queues {
			if q.active > 0 {
				return false
			}
		}
		return true
	}
	p.await(patience, atRest)
	for _, q := range queues {
		q.cancel()
	}
	p.await(closing, atRest)
}

// firstUnfinished returns the lowest position among tasks. After a seek that need not be the first task's.
func firstUnfinished(tasks []*task) (at kgo.EpochOffset, found bool) {
	for _, t := range tasks {
		if len(t.records) > 0 && (!found || t.records[0].Offset < at.Offset) {
			at, found = kgo.EpochOffset{Epoch: t.records[0].LeaderEpoch, Offset: t.records[0].Offset}, true
		}
	}
	return at, found
}

// holdBack moves positions back to the first record that is not finished.
func (p *pool) holdBack(positions map[TopicPartition]kgo.EpochOffset) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for tp, q := range p.queues {
		if at, found := firstUnfinished(q.tasks); found && at.Offset < positions[tp].Offset {
			positions[tp] = at
		}
	}
}

// cut drops a partition's tasks that have not been released, and returns where they began.
func (p *pool) cut(tp TopicPartition) (kgo.EpochOffset, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if q := p.queues[tp]; q != nil {
		return p.dropFrom(q, q.released)
	}
	return kgo.EpochOffset{}, false
}

// remove drops all of a partition's tasks, and returns its first record that is not finished.
func (p *pool) remove(tp TopicPartition) (kgo.EpochOffset, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queues[tp]
	if q == nil {
		return kgo.EpochOffset{}, false
	}
	delete(p.queues, tp)
	q.cancel()
	q.released = 0
	return p.dropFrom(q, 0)
}

func (p *pool) dropFrom(q *queue, index int) (kgo.EpochOffset, bool) {
	dropped := q.tasks[index:]
	q.tasks = q.tasks[:index]
	defer clear(dropped)
	for _, t := range dropped {
		p.bytes -= t.bytes
	}
	return firstUnfinished(dropped)
}

// workerPanic carries a handler's panic to the goroutine that called the loop.
type workerPanic struct {
	value any
	stack []byte
}

func (p *workerPanic) Error() string { return fmt.Sprintf("%v\n\nin a worker: %s", p.value, p.stack) }

func (p *workerPanic) Unwrap() error {
	err, _ := p.value.(error)
	return err
}
