package intake

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/metadata"
	"github.com/millrace/millrace/metadata/state"
)

const (
	// commitTimeout is how long after its upload a flush waits for the journal.
	commitTimeout = 10 * time.Second
	// failureLogInterval keeps an outage from flooding the log.
	failureLogInterval = 5 * time.Second
)

var errNotAdmitted = errors.New("the agent's session changed during the upload")

// commitInOrder commits flushes in the order that they began. Those that are ready share an append.
func (in *Intake) commitInOrder() {
	var next *flush
	failures := rate.Sometimes{Interval: failureLogInterval}
	for {
		if next == nil {
			if next = <-in.begun; next == nil {
				return
			}
		}
		<-next.uploaded
		var run []*flush
		run, next = in.readyRun(next)
		if err := in.commit(run); err != nil && in.ctx.Err() == nil {
			failures.Do(func() { in.Logger.Error("cannot store records, so producers are told to retry", "cause", err) })
		}
		in.mu.Lock()
		in.inFlight -= len(run)
		in.mu.Unlock()
		in.wake()
	}
}

// readyRun returns first with the uploaded flushes that follow it, and the flush after those, if any.
// A failed flush makes a run by itself, so that its lanes have failed before the next is committed.
func (in *Intake) readyRun(first *flush) (run []*flush, next *flush) {
	run = []*flush{first}
	for first.err == nil && len(in.begun) > 0 {
		next = <-in.begun
		select {
		case <-next.uploaded:
			if next.err == nil && next.id.Session == first.id.Session {
				run = append(run, next)
				continue
			}
		default:
		}
		return run, next
	}
	return run, nil
}

// commit gives every write of the run its outcome, and returns the last failure.
func (in *Intake) commit(run []*flush) (failure error) {
	outcomes := []metadata.Outcome{{Err: run[0].err}}
	if run[0].err == nil {
		commands := make([]state.Command, len(run))
		for i, f := range run {
			f.withdrawFailedLanes()
			commands[i] = f.command
		}
		// The deadline is the run's own, so that waiting behind a slow upload is no reason to give up.
		ctx, cancel := context.WithTimeout(in.ctx, commitTimeout)
		outcomes = in.Journal.AppendAll(ctx, commands...)
		cancel()
	}
	for i, f := range run {
		f.finish()
		outcome := outcomes[i]
		if outcome.Refusal != "" {
			outcome.Err = errNotAdmitted
		}
		if outcome.Err != nil {
			failure = outcome.Err
			in.Metrics.FailedFlushes.Inc()
		} else {
			in.Metrics.Commit.Observe(time.Since(f.uploadedAt).Seconds())
		}
		in.answer(f, outcome)
	}
	return failure
}

func (f *flush) withdrawFailedLanes() {
	next := 0
	for _, chunk := range f.command.Runs {
		for i := range chunk.Batches {
			chunk.Batches[i].Withdrawn = f.writes[next].group.lane.Failed()
			next++
		}
	}
}

func (in *Intake) answer(f *flush, outcome metadata.Outcome) {
	var bytes, records int
	var written []state.Written
	if outcome.Err == nil {
		written = f.command.Answer(outcome.Result)
	}
	for i, w := range f.writes {
		switch {
		case outcome.Err != nil:
			w.Outcome.Err = outcome.Err
			w.group.lane.failed.Store(true)
		case written[i].Refusal == state.NotAttempted:
			w.Outcome.Err = ErrLaneFailed
		default:
			w.Outcome.Written = written[i]
			if w.Outcome.Refusal == "" && !w.Outcome.Duplicate {
				bytes, records = bytes+len(w.Batch), records+int(w.Batch.Count())
			}
		}
	}
	in.Metrics.ProducedBytes.Add(float64(bytes))
	in.Metrics.ProducedRecords.Add(float64(records))
	for _, w := range f.writes {
		w.Batch = nil
		if w.group.left--; w.group.left == 0 {
			w.group.done()
		}
	}
}
