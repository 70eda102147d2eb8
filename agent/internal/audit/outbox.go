package audit

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/wait"
)

const (
	// maxOutboxBytes bounds the records that wait for the topic. Past it new ones are only in the log.
	maxOutboxBytes = 32 << 20
	// maxBatchBytes bounds what is stored at once.
	maxBatchBytes = 512 << 10
	// batchPause lets records gather after a batch, and is also the pause after a failure.
	batchPause = time.Second
	// partingTimeout is how long a stopping agent tries to store what is left.
	partingTimeout = 3 * time.Second
	// warningInterval is how often it is said that the topic takes nothing.
	warningInterval = time.Minute
)

// outbox is the records on their way to the topic, as JSON.
type outbox struct {
	records [][]byte
	bytes   int
	waiting chan struct{}
	dropped prometheus.Counter
}

func (t *Trail) post(e entry) {
	encoded, _ := json.Marshal(e) // it has nothing that could fail
	t.mu.Lock()
	defer t.mu.Unlock()
	o := &t.outbox
	if o.bytes+len(encoded) > maxOutboxBytes {
		o.dropped.Inc()
		return
	}
	o.records, o.bytes = append(o.records, encoded), o.bytes+len(encoded)
	select {
	case o.waiting <- struct{}{}:
	default:
	}
}

// Store appends records to the topic.
type Store func(ctx context.Context, records [][]byte) error

// Forward stores the records in their order until ctx ends, and then those that are left. A batch that fails is sent again.
func (t *Trail) Forward(ctx context.Context, store Store) {
	storing, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(partingTimeout, giveUp) })()
	warnings := rate.Sometimes{Interval: warningInterval}
	for {
		stopping := ctx.Err() != nil
		err := t.drain(storing, store)
		switch {
		case stopping && err != nil:
			t.Logger.Warn("the last audit records are only in this log", "cause", err)
			return
		case stopping:
			return
		case err != nil:
			warnings.Do(func() { t.Logger.Warn("audit records cannot be written to their topic yet", "cause", err) })
		}
		if wait.For(ctx, batchPause) && err == nil {
			select {
			case <-t.outbox.waiting:
			case <-ctx.Done():
			}
		}
	}
}

// drain stores what is in the outbox now. What comes meanwhile waits, so that it cannot cause an upload for each record.
func (t *Trail) drain(ctx context.Context, store Store) error {
	o := &t.outbox
	t.mu.Lock()
	records := o.records
	t.mu.Unlock()
	for len(records) > 0 {
		count, bytes := 0, 0
		for ; count < len(records) && bytes < maxBatchBytes; count++ {
			bytes += len(records[count])
		}
		if err := store(ctx, records[:count]); err != nil {
			return err
		}
		records = records[count:]
		t.mu.Lock()
		o.records, o.bytes = slices.Clone(o.records[count:]), o.bytes-bytes
		t.mu.Unlock()
	}
	return nil
}
