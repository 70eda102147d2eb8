package intake

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// An upload is sent again when it has taken hedgeFactor times the usual, and at least minHedgeDelay.
	hedgeFactor   = 3
	minHedgeDelay = 50 * time.Millisecond
	// uploadsPerHedge keeps a bucket that is slow for everyone from getting twice the load.
	uploadsPerHedge = 10
	// maxSavedHedges is how many may be sent in a row.
	maxSavedHedges = 5
	// bytesPerRoundTrip is about what S3 takes in during the time that it needs to answer at all.
	bytesPerRoundTrip = 2 << 20
)

// uploader puts objects, and hedges a slow put with a second one under the same name.
type uploader struct {
	bucket Bucket
	hedged prometheus.Counter
	tasks  *sync.WaitGroup

	mu sync.Mutex
	// roundTrip is a moving average of what an empty object would take. It is zero at first.
	roundTrip time.Duration
	// uploads counts those that have not paid for a hedge.
	uploads int
}

func roundTrips(object []byte) float64 { return 1 + float64(len(object))/bytesPerRoundTrip }

func (u *uploader) put(ctx context.Context, name string, object []byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	began := time.Now()
	results := make(chan error, 2)
	send := func() { results <- u.bucket.Put(ctx, name, object) }
	u.tasks.Go(send)
	slow := time.NewTimer(u.hedgeDelay(object))
	defer slow.Stop()
	for running := 1; ; {
		select {
		case <-slow.C:
			if u.mayHedge() {
				u.hedged.Inc()
				running++
				u.tasks.Go(send)
			}
		case err := <-results:
			if err == nil {
				u.learn(object, time.Since(began))
			}
			if running--; err == nil || running == 0 {
				return err
			}
		}
	}
}

func (u *uploader) hedgeDelay(object []byte) time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	return max(minHedgeDelay, time.Duration(hedgeFactor*float64(u.roundTrip)*roundTrips(object)))
}

func (u *uploader) mayHedge() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.uploads < uploadsPerHedge {
		return false
	}
	u.uploads -= uploadsPerHedge
	return true
}

func (u *uploader) learn(object []byte, took time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	sample := time.Duration(float64(took) / roundTrips(object))
	if u.roundTrip == 0 {
		u.roundTrip = sample
	}
	u.roundTrip += (sample - u.roundTrip) / 16
	u.uploads = min(u.uploads+1, uploadsPerHedge*maxSavedHedges)
}
