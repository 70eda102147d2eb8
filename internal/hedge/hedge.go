// Package hedge sends a slow request to the bucket a second time, and takes whichever answer comes first.
// Most slow requests are slow by chance, so the second is likely to take the usual time.
package hedge

import (
	"cmp"
	"context"
	"sync"
	"time"
)

const (
	// A request is sent again when it has taken Factor times the usual, and at least minDelay.
	Factor   = 3
	minDelay = 50 * time.Millisecond
	// RequestsPerHedge keeps a bucket that is slow for everyone from getting twice the load.
	RequestsPerHedge = 10
	// maxSavedHedges is how many may be sent in a row.
	maxSavedHedges = 5
	// bytesPerRoundTrip is about what S3 moves during the time that it needs to answer at all.
	bytesPerRoundTrip = 2 << 20
	// firstRoundTrip stands for the usual time until one has been measured.
	firstRoundTrip = 200 * time.Millisecond
)

// Hedger learns what one kind of request usually takes.
type Hedger struct {
	// Go starts a request, which may outlive the call that it lost in.
	Go func(func())
	// Hedged, if set, is called for each second request.
	Hedged func()

	mu sync.Mutex
	// roundTrip is a moving average of what an empty object would take. It is zero at first.
	roundTrip time.Duration
	// requests counts those that have not paid for a hedge.
	requests int
}

// Advance grants as many hedges as can be saved, before they are earned.
func (h *Hedger) Advance() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = RequestsPerHedge * maxSavedHedges
}

func roundTrips(bytes int64) float64 { return 1 + float64(bytes)/bytesPerRoundTrip }

// Do calls send once or twice, for a request of up to maxBytes. send returns the bytes that it sent or got.
func (h *Hedger) Do(ctx context.Context, maxBytes int64, send func(context.Context) ([]byte, error)) ([]byte, error) {
	type answer struct {
		data []byte
		err  error
		took time.Duration
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	began := time.Now()
	answers := make(chan answer, 2)
	try := func() {
		data, err := send(ctx)
		answers <- answer{data, err, time.Since(began)}
	}
	h.Go(try)
	slow := time.NewTimer(h.delay(maxBytes))
	defer slow.Stop()
	for running := 1; ; {
		select {
		case <-slow.C:
			if h.mayHedge() {
				running++
				h.Go(try)
			}
		case a := <-answers:
			if a.err == nil {
				h.learn(int64(len(a.data)), a.took)
			}
			if running--; a.err == nil || running == 0 {
				return a.data, a.err
			}
		}
	}
}

func (h *Hedger) delay(bytes int64) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(minDelay, time.Duration(Factor*float64(cmp.Or(h.roundTrip, firstRoundTrip))*roundTrips(bytes)))
}

func (h *Hedger) mayHedge() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.requests < RequestsPerHedge {
		return false
	}
	h.requests -= RequestsPerHedge
	if h.Hedged != nil {
		h.Hedged()
	}
	return true
}

func (h *Hedger) learn(bytes int64, took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	sample := time.Duration(float64(took) / roundTrips(bytes))
	if h.roundTrip == 0 {
		h.roundTrip = sample
	}
	h.roundTrip += (sample - h.roundTrip) / 16
	h.requests = min(h.requests+1, RequestsPerHedge*maxSavedHedges)
}
