package budget

import (
	"context"
	"math"
	"slices"
	"sort"
	"sync"
)

// greed is how many times what it leaves free a party may hold, once it holds anything. So one leaves a quarter
// to the others, and two a seventh.
const greed = 3

// queue is a semaphore that favours the parties which hold least.
type queue struct {
	mu   sync.Mutex
	free int64
	held map[*Party]int64
	// served adds up all that was ever taken. Ranks are counted from it, so a waiter is overtaken only so far.
	served int64
	// asked adds up what each party waits for, and waiting is in the order of ranks.
	asked   map[*Party]int64
	waiting []*waiter
}

type waiter struct {
	party   *Party
	n, rank int64
	granted chan struct{}
}

func newQueue(size int64) *queue {
	return &queue{free: size, held: map[*Party]int64{}, asked: map[*Party]int64{}}
}

func add(to map[*Party]int64, party *Party, n int64) {
	if to[party] += n; to[party] == 0 {
		delete(to, party)
	}
}

// ask takes n and returns nil, or returns a waiter for await.
func (q *queue) ask(party *Party, n int64) *waiter {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 && n <= q.free && !q.greedy(party, n) {
		q.take(party, n)
		return nil
	}
	add(q.asked, party, n)
	w := &waiter{party: party, n: n, rank: q.served + q.held[party] + q.asked[party], granted: make(chan struct{})}
	q.waiting = slices.Insert(q.waiting, sort.Search(len(q.waiting), func(i int) bool { return q.waiting[i].rank > w.rank }), w)
	if q.grant(); !w.waits() {
		return nil
	}
	return w
}

func (w *waiter) waits() bool {
	select {
	case <-w.granted:
		return false
	default:
		return true
	}
}

func (q *queue) await(ctx context.Context, w *waiter) error {
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !w.waits() {
		return nil
	}
	q.leave(slices.Index(q.waiting, w))
	q.grant()
	return ctx.Err()
}

func (q *queue) release(party *Party, n int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.free += n
	add(q.held, party, -n)
	q.grant()
}

func (q *queue) greedy(party *Party, n int64) bool {
	held := q.held[party]
	return party != nil && held > 0 && held+n > greed*min(q.free-n, math.MaxInt64/greed)
}

func (q *queue) take(party *Party, n int64) {
	q.free, q.served = q.free-n, q.served+n
	add(q.held, party, n)
}

func (q *queue) leave(i int) {
	add(q.asked, q.waiting[i].party, -q.waiting[i].n)
	q.waiting = slices.Delete(q.waiting, i, i+1)
}

// grant serves by rank. One who must first give something back is passed over; one who only lacks room is not.
func (q *queue) grant() {
	for i := 0; i < len(q.waiting); {
		switch w := q.waiting[i]; {
		case q.greedy(w.party, w.n):
			i++
		case w.n > q.free:
			return
		default:
			q.leave(i)
			q.take(w.party, w.n)
			close(w.granted)
		}
	}
}
