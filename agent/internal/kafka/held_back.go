package kafka

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// clientWindow is how many requests an idempotent client keeps in flight.
	clientWindow = 5
	// windowSpan is how long a connection is watched before it is judged.
	windowSpan = 10 * time.Second
	// promptly is how soon after an answer a request comes that had been waiting for it.
	promptly = 10 * time.Millisecond
	// smallRequestBytes is the size below which a full window cannot earn its own flushes.
	smallRequestBytes = 400 << 10
	// minFullBatchBytes keeps a producer of a few tiny, equal records from being taken for a full one.
	minFullBatchBytes = 8 << 10
	// uploadTime is less than a wait for the bucket takes, and more than one for etcd.
	uploadTime = 25 * time.Millisecond

	// maxHeldBack bounds the producers that are reported, and heldBackMemory how long each is.
	maxHeldBack    = 20
	heldBackMemory = 5 * time.Minute
	// maxReportedIDBytes bounds what is kept of a client's id.
	maxReportedIDBytes = 100
)

// heldBack is a producer whose requests are small and full, and each wait for an upload.
type heldBack struct {
	clientID, advice string
	at               time.Time
}

// requestSize describes a request's batches as they came.
type requestSize struct {
	bytes, largest int
	// slowTopic has the largest batch among the topics that are not quick, and slowLargest is its size.
	slowTopic   string
	slowLargest int
}

func (r *requestSize) add(topic string, quick bool, bytes int) {
	r.bytes, r.largest = r.bytes+bytes, max(r.largest, bytes)
	if !quick && bytes > r.slowLargest {
		r.slowTopic, r.slowLargest = topic, bytes
	}
}

// window watches how one connection uses its requests in flight.
type window struct {
	inFlight     atomic.Int32
	lastAnswerNs atomic.Int64

	span // belongs to the reading goroutine
}

// span is what a connection has sent since it was last judged.
type span struct {
	began            time.Time
	took             time.Duration
	requests, waited int
	peak             int32
	largestSum       int
	requestSize
}

func (w *window) answered(now time.Time) {
	w.inFlight.Add(-1)
	w.lastAnswerNs.Store(now.UnixNano())
}

// arrived notes a request. It returns a span that has ended, if the producer was held back in it.
func (w *window) arrived(now time.Time, size requestSize) (s span, held bool) {
	inFlight := w.inFlight.Add(1)
	if w.requests == 0 {
		w.began = now
	}
	if now.UnixNano()-w.lastAnswerNs.Load() < int64(promptly) {
		w.waited++
	}
	w.requests, w.peak = w.requests+1, max(w.peak, inFlight)
	w.bytes, w.largestSum, w.largest = w.bytes+size.bytes, w.largestSum+size.largest, max(w.largest, size.largest)
	if size.slowLargest > w.slowLargest {
		w.slowTopic, w.slowLargest = size.slowTopic, size.slowLargest
	}
	if w.took = now.Sub(w.began); w.took < windowSpan {
		return span{}, false
	}
	s, w.span = w.span, span{}
	full := s.largest >= minFullBatchBytes && s.largestSum/s.requests >= s.largest*3/4
	uploads := s.slowTopic != "" || s.took*time.Duration(s.peak)/time.Duration(s.requests) >= uploadTime
	return s, full && uploads && s.peak <= clientWindow && s.waited >= s.requests*3/4 && s.bytes/s.requests < smallRequestBytes
}

func (p *production) watchWindow() {
	c := p.call
	if s, held := c.Client.window.arrived(c.Arrived, p.size); held {
		advice := s.advice(c.Client.ID, c.Journal.Format(), c.SharedEtcd)
		id := strings.Clone(c.Client.ID[:min(len(c.Client.ID), maxReportedIDBytes)])
		if c.heldBack.add(heldBack{clientID: id, advice: advice, at: time.Now()}) {
			c.Logger.Warn("a producer is held back by its own settings", "client", id, "from", c.Client.Address, "advice", advice)
		}
	}
}

type heldBackList struct {
	mu        sync.Mutex
	producers []heldBack
}

// add reports whether the producer is new to the list.
func (l *heldBackList) add(p heldBack) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget()
	if at := slices.IndexFunc(l.producers, func(known heldBack) bool { return known.clientID == p.clientID }); at >= 0 {
		l.producers[at] = p
		return false
	}
	if len(l.producers) == maxHeldBack {
		return false
	}
	l.producers = append(l.producers, p)
	return true
}

func (l *heldBackList) forget() {
	l.producers = slices.DeleteFunc(l.producers, func(p heldBack) bool { return time.Since(p.at) > heldBackMemory })
}

// HeldBack yields the id of each producer that was held back in the last minutes, with advice for it.
func (b *Broker) HeldBack(yield func(clientID, advice string) bool) {
	b.heldBack.mu.Lock()
	b.heldBack.forget()
	producers := slices.Clone(b.heldBack.producers)
	b.heldBack.mu.Unlock()
	for _, p := range producers {
		if !yield(p.clientID, p.advice) {
			return
		}
	}
}
