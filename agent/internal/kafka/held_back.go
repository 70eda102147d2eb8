package kafka

import (
	"fmt"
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

// window watches how one connection uses its requests in flight.
type window struct {
	inFlight     atomic.Int32
	lastAnswerNs atomic.Int64

	// Since began. These belong to the reading goroutine.
	began                    time.Time
	requests, waited         int
	peak                     int32
	bytes, largestSum, limit int
}

func (w *window) answered(now time.Time) {
	w.inFlight.Add(-1)
	w.lastAnswerNs.Store(now.UnixNano())
}

// arrived notes a request. At the end of each span it returns advice, if the producer is held back.
func (w *window) arrived(now time.Time, bytes, largestBatch int) (advice string) {
	inFlight := w.inFlight.Add(1)
	if w.requests == 0 {
		w.began = now
	}
	if now.UnixNano()-w.lastAnswerNs.Load() < int64(promptly) {
		w.waited++
	}
	w.requests, w.peak = w.requests+1, max(w.peak, inFlight)
	w.bytes, w.largestSum, w.limit = w.bytes+bytes, w.largestSum+largestBatch, max(w.limit, largestBatch)
	span := now.Sub(w.began)
	if span < windowSpan {
		return ""
	}
	full := w.limit >= minFullBatchBytes && w.largestSum/w.requests >= w.limit*3/4
	if full && w.peak <= clientWindow && w.waited >= w.requests*3/4 && w.bytes/w.requests < smallRequestBytes {
		advice = fmt.Sprintf("It sends %.1f MiB/s in full batches of %d KiB, with %d requests in flight that each wait for an upload. "+
			"Raise its batch.size to 1048576 and its max.request.size to 8388608, or spread it over more partitions.",
			float64(w.bytes)/(1<<20)/span.Seconds(), (w.limit+512)>>10, w.peak)
	}
	w.requests, w.waited, w.peak, w.bytes, w.largestSum, w.limit = 0, 0, 0, 0, 0, 0
	return advice
}

func (p *production) watchWindow() {
	c := p.call
	if advice := c.Client.window.arrived(c.Arrived, p.bytes, p.largest); advice != "" {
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
